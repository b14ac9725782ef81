// The times of running calls and jobs, which move on by themselves.
import { element } from "./dom.js";

/** How far the extension's clock is ahead of ours. It may be on another machine. */
let offset = 0;

export function setClock(now: number): void {
  offset = now - Date.now();
}

export function now(): number {
  return Date.now() + offset;
}

export function duration(ms: number): string {
  const seconds = Math.max(0, Math.floor(ms / 1000));
  const minutes = Math.floor(seconds / 60);
  if (minutes >= 60) return `${Math.floor(minutes / 60)}h ${minutes % 60}m`;
  return minutes ? `${minutes}m ${seconds % 60}s` : `${seconds}s`;
}

export function timeSince(start: number): HTMLElement {
  const time = element("span", "time", duration(now() - start));
  time.dataset.since = String(start);
  time.ariaLive = "off"; // A screen reader would call out every second.
  return time;
}

export function tick(): void {
  for (const time of document.querySelectorAll<HTMLElement>("[data-since]")) {
    time.textContent = duration(now() - Number(time.dataset.since));
  }
}

import { randomUUID } from "node:crypto";
import * as vscode from "vscode";

/** The chat's page. It can run our script and load our styles, and nothing else at all. */
export function page(webview: vscode.Webview, assets: vscode.Uri): string {
  const nonce = randomUUID();
  const asset = (name: string) =>
    webview.asWebviewUri(vscode.Uri.joinPath(assets, name)).toString();
  const policy = `default-src 'none'; base-uri 'none'; form-action 'none'; style-src ${webview.cspSource}; script-src 'nonce-${nonce}'`;
  return `<!doctype html>
<html lang="en">
  <head>
    <meta charset="utf-8">
    <meta http-equiv="Content-Security-Policy" content="${policy}">
    <meta name="viewport" content="width=device-width, initial-scale=1">
    <link rel="stylesheet" href="${asset("style.css")}">
  </head>
  <body>
    <main id="scroller">
      <div id="transcript" role="log" aria-label="Conversation"></div>
      <p id="welcome">Ask about this project, or say what to change. You can keep typing while the agent works, to steer it.</p>
    </main>
    <footer>
      <div id="panels"></div>
      <div id="dialog"></div>
      <textarea id="input" rows="2" aria-label="Message"></textarea>
      <div class="row">
        <span id="activity" role="status"></span>
        <button id="stop" class="secondary" title="Stop (Escape)" hidden>Stop</button>
        <button id="send" title="Send (Enter)">Send</button>
      </div>
    </footer>
    <script nonce="${nonce}" src="${asset("main.js")}"></script>
  </body>
</html>`;
}

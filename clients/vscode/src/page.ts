import { randomUUID } from "node:crypto";

/** The chat's page. It can run our script and load our styles, and fetch nothing else at all. */
export function page(source: string, asset: (name: string) => string): string {
  const nonce = randomUUID();
  const policy = `default-src 'none'; base-uri 'none'; form-action 'none'; img-src data:; style-src ${source}; script-src 'nonce-${nonce}'`;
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
      <div id="earlier"></div>
      <div id="transcript" role="log" aria-label="Conversation"></div>
      <p id="welcome">Ask about this project, or say what to change. Type @ to attach a file. You can keep typing while the agent works, to steer it.</p>
    </main>
    <footer>
      <div id="panels"></div>
      <div id="question"></div>
      <div id="dialog"></div>
      <div id="chips"></div>
      <div id="box">
        <ul id="completions" role="listbox" aria-label="Suggestions" hidden></ul>
        <textarea id="input" rows="2" aria-label="Message" aria-autocomplete="list" aria-controls="completions"></textarea>
      </div>
      <div id="actions" class="row">
        <button id="attach" class="secondary" title="Attach files or images" aria-label="Attach">+</button>
        <span id="activity" role="status"></span>
        <button id="stop" class="secondary" title="Stop (Escape)" hidden>Stop</button>
        <button id="later" class="secondary" title="Send once the agent has finished (Alt+Enter)" hidden>Follow up</button>
        <button id="send" title="Send (Enter)">Send</button>
      </div>
      <div id="settings"></div>
    </footer>
    <script nonce="${nonce}" src="${asset("main.js")}"></script>
  </body>
</html>`;
}

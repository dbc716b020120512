// Calls to the server. Changes go one at a time and in order, so none is dropped or overtaken.

// Not kept in sessionStorage, which a duplicated tab would share, and with it what it can undo.
const tab = Math.random().toString(36).slice(2);

export async function call(path, query = {}, options = {}) {
  const headers = { "X-Tab": tab, ...options.headers };
  const response = await fetch(`api/${path}?${new URLSearchParams(query)}`, { ...options, headers });
  const answer = await response.json();
  if (!response.ok) throw new Error(typeof answer.detail === "string" ? answer.detail : "The request was refused.");
  return answer;
}

export const post = (path, body = {}) =>
  call(path, {}, { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) });

export class Queue {
  waiting = 0;
  last = Promise.resolve();

  constructor(onChange, onError) {
    Object.assign(this, { onChange, onError });
    addEventListener("beforeunload", (event) => this.waiting && event.preventDefault());
  }

  add(work) {
    this.waiting += 1;
    this.last = this.last.then(work).catch(this.onError).finally(() => { this.waiting -= 1; this.onChange(); });
    this.onChange();
  }
}

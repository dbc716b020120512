// The lists and figures round the editor. Names only ever become text nodes.

import { colour } from "./editor.js";

export const $ = (id) => document.getElementById(id);

function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

export function say(text) {
  Object.assign($("message"), { textContent: text, hidden: !text });
}

export function showImages(images, current, open) {
  const list = $("images");
  while (list.children.length > images.length) list.lastChild.remove();
  images.forEach(({ name, done, confirmed, suggested }, index) => {
    const row = list.children[index] ?? list.appendChild(element("li", {}, element("span", {}), element("small", {})));
    const count = done ? `✓ ${confirmed}` : [confirmed || "", suggested ? `+${suggested}` : ""].join(" ");
    const shows = JSON.stringify([name, count, name === current]);
    if (row.shows === shows) return;
    const becomesCurrent = name === current && !row.classList.contains("current");
    Object.assign(row, { shows, title: name, onclick: () => open(name) });
    row.className = (done ? "done " : "") + (name === current ? "current" : "");
    row.firstChild.textContent = name;
    row.lastChild.textContent = count;
    if (becomesCurrent) row.scrollIntoView({ block: "nearest" });
  });
  $("finished").textContent = `${images.filter((image) => image.done).length} of ${images.length} done`;
  $("empty").hidden = images.length > 0;
}

export function showClasses(classes, current, choose, rename) {
  const list = $("classes"), shows = JSON.stringify(classes.map(({ id, name }) => [id, name]));
  if (list.shows !== shows) {
    list.shows = shows;
    list.replaceChildren(...classes.map(({ id, name }, index) => {
      const key = element("kbd", {}, index < 10 ? String((index + 1) % 10) : "");
      key.style.background = colour(id);
      const onclick = (event) => { event.stopPropagation(); rename(name); };
      const button = element("button", { title: "Rename, or merge with another class", onclick }, "Rename");
      return element("li", { onclick: () => choose(id) }, key, element("span", { title: name }, name), element("small", {}), button);
    }));
  }
  classes.forEach(({ id, confirmed, suggested }, index) => {
    list.children[index].className = id === current ? "current" : "";
    list.children[index].children[2].textContent = `${confirmed} + ${suggested}`;
  });
}

export function showProgress({ status, paused, model, report, agreement, threshold, most_useful }) {
  $("status").textContent = status?.text ?? (paused ? "Suggestions for the other images are paused" : "Up to date");
  $("progress").hidden = !status;
  if (status?.share == null) $("progress").removeAttribute("value");
  else $("progress").value = status.share;
  Object.assign($("stop"), { hidden: !(status?.stoppable || paused), textContent: status?.stoppable ? "Stop" : "Resume" });
  $("model").textContent = { none: "box an object first", examples: "from your examples", detector: "from your detector" }[model];
  $("forget").hidden = model !== "detector";
  $("report").textContent = model === "detector" ? report : "";
  $("useful").disabled = !most_useful;
  const { accepted = 0, corrected = 0, drawn = 0, rejected = 0 } = agreement, boxes = accepted + corrected + drawn;
  $("agreement").textContent = !boxes ? "" : `In finished images, ${Math.round(100 * accepted / boxes)}% of the boxes were `
    + `suggested as they stand: ${accepted} accepted, ${corrected} corrected, ${drawn} drawn, ${rejected} deleted.`;
  if (document.activeElement !== $("threshold")) $("threshold").value = threshold;
  $("threshold-value").textContent = threshold.toFixed(2);
}

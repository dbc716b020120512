// An edit is shown at once and saved in its turn. The server has the last word on what the labels are.

import { Queue, call, post } from "./api.js";
import { Editor } from "./editor.js";
import { $, say, showClasses, showImages, showProgress } from "./panels.js";

let state = null; // The server's last answer.
let image = null; // The open image, with the edits that are on their way.
let wanted = new URLSearchParams(location.hash.slice(1)).get("image") ?? "";
let classId = null, selected = null, showsProposals = null, awaitedDownload = null, polling = null;

const queue = new Queue(() => {
  $("saved").textContent = queue.waiting ? "Saving…" : "Saved";
  // An answer that is on its way may be older than the change.
  polling?.abort();
  if (state) state.problem = "";
}, (error) => say(error.message));

function save(change) {
  const edited = image;
  change(edited);
  const objects = [...edited.boxes], labels = structuredClone({ boxes: objects, rejected: edited.rejected, complete: edited.complete });
  queue.add(async () => {
    if (edited.refused) return;
    try {
      labels.boxes.forEach((box, index) => { box.id = objects[index].id; });
      const saved = await post("edit", { name: edited.name, revision: edited.revision, ...labels });
      edited.revision = saved.revision;
      objects.forEach((box, index) => { box.id = saved.ids[index]; });
    } catch (error) {
      edited.refused = true;
      throw new Error(error instanceof TypeError ? "The server cannot be reached, so this edit was not saved." : error.message);
    }
  });
  render();
}

const without = (list, entry) => list.filter((other) => other !== entry);

// Makes a confirmed box of any item, and returns it.
function keep(item, changes = {}) {
  const { kind, entry } = item, changed = Object.entries(changes).some(([key, value]) => entry[key] !== value);
  const box = kind === "confirmed" ? entry : { box: item.box, class_id: item.class_id ?? classId, origin: kind === "suggested" ? "accepted" : "drawn" };
  if (kind === "confirmed" && !changed) return box;
  save((image) => {
    Object.assign(box, changes, changed && box.origin === "accepted" ? { origin: "corrected" } : {});
    image.boxes = image.boxes.includes(box) ? image.boxes : [...image.boxes, box];
    for (const list of ["suggestions", "proposals", "rejected"]) image[list] = without(image[list], entry);
  });
  return box;
}

async function withClass(work) {
  if (classId === null) {
    const name = prompt("The name of this kind of object", "object");
    if (!name?.trim()) return render();
    try { classId = (await post("class", { name })).id; } catch (error) { return say(error.message); }
  }
  work();
}

function select(box) {
  selected = box;
  render();
}

const editor = new Editor($("boxes"), $("picture"), {
  draw: (box) => withClass(() => { keep({ kind: "drawn", box, entry: {} }); select(null); }),
  click(item) {
    if (!item || item.kind === "rejected") select(null);
    else withClass(() => select(keep(item)));
  },
  place: (item, box) => select(keep(item, { box })),
  remove: ({ kind, entry, box }) => kind !== "proposed" && save((image) => {
    for (const list of ["boxes", "suggestions", "rejected"]) image[list] = without(image[list], entry);
    if (kind !== "rejected") image.rejected.push(box);
  }),
});

function render() {
  if (!state) return;
  const names = new Map(state.classes.map(({ id, name }) => [id, name]));
  $("proposals").checked = showsProposals ?? state.model === "none";
  const items = !image ? [] : [
    ...($("proposals").checked && !image.complete ? image.proposals : []).map((entry) => ({ kind: "proposed", entry, box: entry.box })),
    ...image.rejected.map((entry) => ({ kind: "rejected", entry, box: entry })),
    ...image.suggestions.map((entry) => ({ kind: "suggested", entry, ...entry, caption: `${names.get(entry.class_id)} ${entry.score.toFixed(2)}` })),
    ...image.boxes.map((entry) => ({ kind: "confirmed", entry, ...entry, caption: names.get(entry.class_id) })),
  ];
  if (!editor.drag) editor.show(items, items.find((item) => item.entry === selected));
  showImages(state.images, wanted, open);
  showClasses(state.classes, classId, chooseClass, renameClass);
  showProgress(state);
  $("name").textContent = image?.name ?? wanted;
  const count = image?.suggestions.length;
  $("done").textContent = image?.complete ? "✓ Done. Reopen" : count ? `Accept ${count} and finish` : "Finish image";
  $("done").disabled = !image;
  $("remove").disabled = !wanted;
}

function adopt(answer) {
  const same = image && answer.image?.name === image.name, old = state;
  state = answer;
  wanted = answer.open ?? "";
  if (!state.classes.some(({ id }) => id === classId)) classId = state.classes[0]?.id ?? null;
  if (same && !image.refused && answer.image.revision === image.revision) {
    Object.assign(image, { suggestions: answer.image.suggestions, proposals: answer.image.proposals });
  } else {
    image = answer.image;
    selected = null;
  }
  if (!same) {
    editor.open(image?.size);
    $("picture").removeAttribute("src");
    if (image) $("picture").src = `api/image?${new URLSearchParams({ name: image.name })}`;
  }
  if (answer.notices.length > (old?.notices.length ?? 0)) say(answer.notices.slice(old?.notices.length).join("\n"));
  if (answer.problem && answer.problem !== old?.problem) say(answer.problem);
  if (awaitedDownload && answer.downloads.includes(awaitedDownload)) {
    Object.assign(document.createElement("a"), { href: `api/download?key=${awaitedDownload}`, download: "" }).click();
    awaitedDownload = null;
  }
  render();
}

async function poll() {
  const pause = (milliseconds) => new Promise((resume) => setTimeout(resume, milliseconds));
  for (let after = "", lost = false; ;) {
    while (queue.waiting || editor.drag) await pause(15);
    const { signal } = polling = new AbortController();
    try {
      const answer = await call("state", { image: wanted, proposals: showsProposals ?? false, after }, { signal });
      const usable = !signal.aborted && !editor.drag;
      if (lost) say("");
      if (usable) adopt(answer);
      [after, lost] = [usable ? answer.version : "", false];
    } catch {
      after = "";
      if (signal.aborted) continue;
      lost = true;
      say("The server cannot be reached. Trying again…");
      await pause(1000);
    }
  }
}

function open(name) {
  if (!name || name === wanted) return;
  [wanted, image] = [name, null];
  history.replaceState(null, "", `#${new URLSearchParams({ image: name })}`);
  editor.open(null);
  polling?.abort();
  render();
}

function step(by, suits = () => true) {
  const images = state?.images ?? [], at = images.findIndex(({ name }) => name === wanted);
  const later = images.map((_, index) => images.at((at + by * (index + 1)) % images.length));
  open(later.find(suits)?.name);
}

function chooseClass(id) {
  classId = id;
  if (editor.selected) keep(editor.selected, { class_id: id });
  render();
}

function renameClass(old) {
  const name = prompt("The new name. Under another class's name, the two are merged.", old);
  if (name?.trim() && name !== old) queue.add(async () => { classId = (await post("class", { name, old })).id; });
}

function finish() {
  if (!image) return;
  save((image) => {
    image.boxes = [...image.boxes, ...image.suggestions.map(({ box, class_id }) => ({ box, class_id, origin: "accepted" }))];
    Object.assign(image, { suggestions: [], complete: !image.complete });
  });
  if (image.complete) step(1, ({ done }) => !done);
}

function upload(files) {
  [...files].forEach((body, index) => queue.add(async () => {
    const { name } = await call("upload", { name: body.name }, { method: "POST", body });
    if (!index) open(name);
  }));
}

const send = (path, body) => queue.add(() => post(path, body));
const buttons = {
  previous: () => step(-1),
  next: () => step(1),
  useful: () => open(state.most_useful),
  fit: () => editor.fit(),
  done: finish,
  undo: () => queue.add(async () => open((await post("undo")).name)),
  remove() { send("remove", { name: wanted }); step(1); },
  adapt: () => send("adapt"),
  forget: () => send("forget"),
  stop: () => send("stop", { stop: Boolean(state.status?.stoppable) }),
  message: () => say(""),
};
for (const [id, action] of Object.entries(buttons)) $(id).onclick = () => { $(id).blur(); action(); };
for (const button of $("exports").children) {
  button.onclick = () => queue.add(async () => {
    button.blur();
    awaitedDownload = (await post("export", { kind: button.value, everything: $("scope").value === "all" })).key;
  });
}
$("upload").onchange = ({ target }) => { upload(target.files); target.value = ""; };
$("threshold").onchange = ({ target }) => { send("threshold", { value: Number(target.value) }); target.blur(); };
$("proposals").onchange = ({ target }) => { showsProposals = target.checked; target.blur(); polling?.abort(); render(); };
$("new-class").onkeydown = ({ key, target, isComposing }) => {
  if (key !== "Enter" || isComposing || !target.value.trim()) return;
  const name = target.value, named = editor.selected, on = image;
  target.value = "";
  target.blur();
  queue.add(async () => {
    classId = (await post("class", { name })).id;
    if (named && on === image) keep(named, { class_id: classId });
  });
};
document.ondragover = (event) => event.preventDefault();
document.ondrop = (event) => { event.preventDefault(); upload(event.dataTransfer.files); };

function removeBox() {
  const item = editor.selected ?? editor.hovered;
  if (item) editor.actions.remove(item);
}

const keys = {
  ArrowLeft: buttons.previous, ArrowRight: buttons.next, n: buttons.useful, f: buttons.fit, p: () => $("proposals").click(),
  Enter: () => image?.complete ? step(1, ({ done }) => !done) : finish(),
  Delete: removeBox, Backspace: removeBox, Escape: () => select(null), " ": () => { editor.panning = true; },
};
document.onkeydown = (event) => {
  const { key, target } = event, pressesButton = target.matches("button, summary") && ["Enter", " "].includes(key);
  if (!state || target.matches("input, select") || pressesButton || event.altKey || editor.drag) return;
  const chosen = /^\d$/.test(key) && state.classes[(Number(key) + 9) % 10];
  const plain = chosen ? () => chooseClass(chosen.id) : keys[key];
  const action = event.ctrlKey || event.metaKey ? key === "z" && buttons.undo : plain;
  if (!action) return;
  event.preventDefault();
  // A held key must not finish, or delete from, one image after another unseen.
  if (!event.repeat || key.startsWith("Arrow")) action();
};
document.onkeyup = window.onblur = () => { editor.panning = false; };

poll();

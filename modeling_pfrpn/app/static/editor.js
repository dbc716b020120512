// Draws an image's boxes, and turns the mouse into edits. Boxes are corners in the image's pixels.

const HANDLE = 6, DRAG = 4, CAPTIONED = 30;

export const colour = (classId) => `hsl(${(classId * 137.508) % 360} 95% 60%)`;

function shape(tag, attributes) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  return node;
}

const area = ({ box }) => (box[2] - box[0]) * (box[3] - box[1]);
const clamp = (value, least, most) => Math.min(Math.max(value, least), most);

export class Editor {
  // `actions` has draw(box), click(item), place(item, box) and remove(item).
  constructor(svg, picture, actions) {
    Object.assign(this, { svg, picture, actions, items: [], size: null, selected: null, drag: null, panning: false });
    svg.onpointerdown = (event) => this.press(event);
    svg.onpointermove = (event) => this.move(event);
    svg.onpointerup = (event) => this.release(event);
    svg.onpointercancel = svg.onpointerleave = () => { this.drag = this.pointer = null; this.render(); };
    svg.oncontextmenu = (event) => event.preventDefault();
    svg.addEventListener("wheel", (event) => this.zoom(event), { passive: false });
    new ResizeObserver(() => this.fit()).observe(svg);
  }

  open(size) {
    Object.assign(this, { size, selected: null, drag: null });
    this.fit();
  }

  // Each item has a `kind`, a `box`, and perhaps a `class_id` and a `caption`.
  show(items, selected) {
    Object.assign(this, { items, selected });
    this.render();
  }

  fit() {
    if (this.size) {
      const { width, height } = this.svg.getBoundingClientRect();
      this.scale = this.fitted = Math.min((width - 24) / this.size[0], (height - 24) / this.size[1]);
      this.origin = [(width - this.size[0] * this.scale) / 2, (height - this.size[1] * this.scale) / 2];
    }
    this.render();
  }

  onScreen(event) {
    const { left, top } = this.svg.getBoundingClientRect();
    return [event.clientX - left, event.clientY - top];
  }

  inImage(point) {
    return point.map((value, axis) => (value - this.origin[axis]) / this.scale);
  }

  zoom(event) {
    event.preventDefault();
    if (!this.size) return;
    const point = this.onScreen(event), fixed = this.inImage(point);
    const pixels = event.deltaY * (event.deltaMode ? 30 : 1);
    this.scale = clamp(this.scale * Math.exp(-pixels / 500), this.fitted / 2, Math.max(40, this.fitted));
    this.origin = point.map((value, axis) => value - fixed[axis] * this.scale);
    this.render();
  }

  // The smallest box under the pointer.
  get hovered() {
    if (!this.pointer || !this.size) return undefined;
    const [x, y] = this.inImage(this.pointer), reach = 2 / this.scale;
    const under = this.items.filter(({ box }) =>
      x > box[0] - reach && x < box[2] + reach && y > box[1] - reach && y < box[3] + reach);
    return under.sort((first, second) => area(first) - area(second))[0];
  }

  // Which of the selected box's sides the pointer holds.
  get heldSides() {
    if (!this.selected || !this.pointer) return [];
    const point = this.inImage(this.pointer), { box } = this.selected, reach = HANDLE / this.scale;
    if (point.some((value, axis) => value < box[axis] - reach || value > box[axis + 2] + reach)) return [];
    return [0, 1, 2, 3].filter((side) => {
      const inwards = (point[side % 2] - box[side]) * (side < 2 ? 1 : -1);
      return inwards < Math.min(reach, (box[side % 2 + 2] - box[side % 2]) / 4);
    });
  }

  press(event) {
    if (!this.size) return;
    document.activeElement.blur();
    this.pointer = this.onScreen(event);
    const item = this.hovered, sides = this.heldSides;
    if (event.button === 2) return item && this.actions.remove(item);
    this.svg.setPointerCapture(event.pointerId);
    this.drag = { start: this.pointer, origin: this.origin, clicked: item };
    if (event.button === 1 || this.panning) this.drag.pans = true;
    else if (event.shiftKey) return;
    else if (sides.length) Object.assign(this.drag, { item: this.selected, clicked: this.selected, sides });
    else if (["confirmed", "suggested"].includes(item?.kind)) this.drag.item = item;
  }

  move(event) {
    const { drag, size } = this;
    this.pointer = this.onScreen(event);
    const shift = this.pointer.map((value, axis) => value - drag?.start[axis]);
    if (drag?.pans) this.origin = drag.origin.map((value, axis) => value + shift[axis]);
    else if (drag && (drag.box || Math.hypot(...shift) > DRAG)) {
      let box = drag.item?.box, by = shift.map((value) => value / this.scale);
      if (!box) box = [...this.inImage(drag.start), ...this.inImage(this.pointer)];
      else if (drag.sides) box = box.map((value, side) => value + by[side % 2] * drag.sides.includes(side));
      else box = box.map((value, side) => value + clamp(by[side % 2], -box[side % 2], size[side % 2] - box[side % 2 + 2]));
      const [x1, y1, x2, y2] = box.map((value, side) => clamp(value, 0, size[side % 2]));
      drag.box = [Math.min(x1, x2), Math.min(y1, y2), Math.max(x1, x2), Math.max(y1, y2)];
    }
    this.render();
  }

  release() {
    const { drag } = this, box = drag?.box;
    this.drag = null;
    if (!drag || drag.pans) return;
    if (!box) this.actions.click(drag.clicked);
    else if (Math.min(box[2] - box[0], box[3] - box[1]) * this.scale < 2) this.render();
    else if (drag.item) this.actions.place(drag.item, box);
    else this.actions.draw(box);
  }

  render() {
    this.picture.hidden = !this.size;
    if (!this.size) return this.svg.replaceChildren();
    const { drag, scale, origin, hovered } = this, nodes = document.createDocumentFragment();
    Object.assign(this.picture.style, {
      width: `${this.size[0]}px`,
      height: `${this.size[1]}px`,
      transform: `translate(${origin[0]}px, ${origin[1]}px) scale(${scale})`,
    });
    const drawing = drag?.box && !drag.item ? [{ kind: "confirmed", box: drag.box }] : [];
    const few = this.items.filter((item) => item.caption).length <= CAPTIONED;
    for (const item of [...this.items, ...drawing]) {
      const box = drag?.box && drag.item === item ? drag.box : item.box;
      const [x, y, right, bottom] = box.map((value, side) => value * scale + origin[side % 2]);
      const tint = { color: item.class_id === undefined ? "white" : colour(item.class_id) };
      const kind = item.kind + (item === hovered && !drag ? " hovered" : "");
      nodes.append(shape("rect", { x, y, width: right - x, height: bottom - y, class: kind, ...tint }));
      if (item.caption && (few || item === hovered || item === this.selected || right - x > 7 * item.caption.length)) {
        nodes.appendChild(shape("text", { x, y: Math.max(y - 4, 12), ...tint })).textContent = item.caption;
      }
      for (const across of item === this.selected ? [x, right] : []) {
        for (const down of [y, bottom]) {
          nodes.append(shape("rect", { x: across - 4, y: down - 4, width: 8, height: 8, class: "handle" }));
        }
      }
    }
    this.svg.replaceChildren(nodes);
    const held = ["n", "s", "w", "e"].filter((_, index) => this.heldSides.includes([1, 3, 0, 2][index])).join("");
    this.svg.style.cursor = this.panning ? "grab" : held ? `${held}-resize` : hovered ? "pointer" : "";
  }
}

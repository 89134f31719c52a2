// Panning and zooming a picture, by pointer, wheel, pinch and keyboard. It stays fitted until somebody moves it.

const MARGIN = 12;
const [SMALLEST, LARGEST, LARGEST_FITTED] = [0.05, 4, 1.25];
const DRAG_PIXELS = 4;
const KEY_PIXELS = 60;
const STEP = 1.25;

export class Viewport {
  #frame;
  #picture = null;
  #view = { x: 0, y: 0, scale: 1 };
  #isFitted = true;
  #pointers = new Map();
  #travelled = 0;

  constructor(frame, signal) {
    this.#frame = frame;
    new ResizeObserver(() => this.#isFitted && this.fit()).observe(frame);
    frame.addEventListener("wheel", (wheel) => this.#onWheel(wheel), { passive: false });
    frame.onkeydown = (key) => this.#onKey(key);
    frame.onpointerdown = (pointer) => {
      if (pointer.button !== 0) return;
      this.#travelled = 0;
      this.#pointers.set(pointer.pointerId, this.#pointOf(pointer));
    };
    addEventListener("pointermove", (pointer) => this.#onMove(pointer), { signal });
    for (const end of ["pointerup", "pointercancel"]) {
      addEventListener(end, (pointer) => this.#pointers.delete(pointer.pointerId), { signal });
    }
    // The click that ends a drag is not a click on a state.
    frame.addEventListener("click", (click) => this.#travelled > DRAG_PIXELS && click.stopPropagation(), true);
  }

  show(picture) {
    if (picture === this.#picture) return;
    this.#picture = picture;
    this.#frame.replaceChildren(picture ?? "");
    if (this.#isFitted) this.fit();
    else this.#set(this.#view);
  }

  fit() {
    if (!this.#picture?.isConnected || !this.#frame.clientWidth) return;
    const { width, height } = this.#picture.viewBox.baseVal;
    const { clientWidth, clientHeight } = this.#frame;
    const scale = Math.min((clientWidth - 2 * MARGIN) / width, (clientHeight - 2 * MARGIN) / height, LARGEST_FITTED);
    this.#set({ x: (clientWidth - width * scale) / 2, y: (clientHeight - height * scale) / 2, scale });
    this.#isFitted = true;
  }

  zoomIn = () => this.#zoom(STEP);
  zoomOut = () => this.#zoom(1 / STEP);

  #zoom(factor, about = { x: this.#frame.clientWidth / 2, y: this.#frame.clientHeight / 2 }) {
    const { x, y, scale } = this.#view;
    const by = Math.min(Math.max(scale * factor, SMALLEST), LARGEST) / scale;
    this.#set({ x: about.x + (x - about.x) * by, y: about.y + (y - about.y) * by, scale: scale * by });
  }

  #pan(right, down) {
    this.#set({ ...this.#view, x: this.#view.x + right, y: this.#view.y + down });
  }

  #set(view) {
    this.#view = view;
    this.#isFitted = false;
    this.#picture?.style.setProperty("transform", `translate(${view.x}px, ${view.y}px) scale(${view.scale})`);
  }

  #pointOf({ clientX, clientY }) {
    const { left, top } = this.#frame.getBoundingClientRect();
    return { x: clientX - left, y: clientY - top };
  }

  #onMove(pointer) {
    const from = this.#pointers.get(pointer.pointerId);
    if (!from) return;
    const to = this.#pointOf(pointer);
    const distance = (one, other) => Math.hypot(one.x - other.x, one.y - other.y);
    const other = [...this.#pointers.values()].find((point) => point !== from);
    this.#pointers.set(pointer.pointerId, to);
    this.#travelled += distance(from, to);
    if (other) this.#zoom(distance(to, other) / distance(from, other) || 1, other);
    else if (this.#travelled > DRAG_PIXELS) this.#pan(to.x - from.x, to.y - from.y);
  }

  #onWheel(wheel) {
    wheel.preventDefault();
    const rate = wheel.ctrlKey ? 0.01 : 0.002; // a touchpad's pinch comes as a wheel with Ctrl
    this.#zoom(Math.exp(-wheel.deltaY * rate), this.#pointOf(wheel));
  }

  #onKey(key) {
    const action = {
      ArrowLeft: () => this.#pan(KEY_PIXELS, 0),
      ArrowRight: () => this.#pan(-KEY_PIXELS, 0),
      ArrowUp: () => this.#pan(0, KEY_PIXELS),
      ArrowDown: () => this.#pan(0, -KEY_PIXELS),
      "+": this.zoomIn,
      "=": this.zoomIn,
      "-": this.zoomOut,
      0: () => this.fit(),
    }[key.key];
    if (!action || key.ctrlKey || key.metaKey || key.altKey) return;
    key.preventDefault();
    action();
  }
}

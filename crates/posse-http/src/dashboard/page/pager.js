
// Previous and Next, for a list that comes in pages.

class Pager {
  /** The cursor of each page after the first, up to the one that is shown. */
  #cursors = [];
  #next = null;

  constructor(box, limit, onTurn) {
    this.limit = limit;
    this.place = faint();
    this.back = el("button", {}, "Previous");
    this.forward = el("button", {}, "Next");
    this.back.onclick = () => {
      this.#cursors.pop();
      onTurn();
    };
    this.forward.onclick = () => {
      // A second click may come before the page of the first.
      if (this.#next !== this.#cursors.at(-1)) this.#cursors.push(this.#next);
      onTurn();
    };
    box.append(this.place, " ", this.back, " ", this.forward);
  }

  reset() {
    this.#cursors = [];
  }

  /** Reads the present page from a route. If that has become empty, or its cursor is refused, it reads the one before. */
  async read(path, query) {
    const after = this.#cursors.at(-1);
    const page = await read(path, { ...query, limit: this.limit, after }).catch((error) => {
      if (after === undefined || error.status !== 400) throw error;
      return { items: [] };
    });
    if (page.items.length || after === undefined) return page;
    this.#cursors.pop();
    return this.read(path, query);
  }

  /** The present page of a list that is here whole. */
  pageOf(all) {
    while (this.#cursors.at(-1) >= all.length) this.#cursors.pop();
    const start = this.#cursors.at(-1) ?? 0;
    const end = start + this.limit;
    return { items: all.slice(start, end), total: all.length, next: end < all.length ? end : null };
  }

  show({ items, total, next }) {
    this.#next = next;
    this.back.disabled = !this.#cursors.length;
    this.forward.disabled = next === null;
    this.back.hidden = this.forward.hidden = this.back.disabled && this.forward.disabled;
    // Items of earlier pages may have gone since.
    const before = Math.min(this.#cursors.length * this.limit, total - items.length);
    patch(this.place, this.back.hidden ? null : `${amount(before + 1)}–${amount(before + items.length)} of ${amount(total)}`);
  }
}

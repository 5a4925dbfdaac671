// Runs in a world of its own in the page, with `this` as the element if there is one. A `problem` may pass with time.
function (operation, ...parameters) {
  const CONTROLS = "a[href],button,input,select,textarea,summary,[role],[onclick],[contenteditable],[tabindex]";
  const FIELDS = "input:not([type=submit],[type=button],[type=reset]),select,textarea,[contenteditable]";
  const PICKED_TYPES = ["date", "time", "datetime-local", "month", "week", "color", "range"];
  const UNTYPED_TYPES = ["checkbox", "radio", "file", "submit", "button", "reset", "image"];

  const tidy = (text) => (text ?? "").replace(/\s+/g, " ").trim();
  const parent = (node) => node.assignedSlot ?? node.parentNode ?? node.host;
  const contains = (outer, node) => !!node && (node === outer || contains(outer, parent(node)));
  const boxes = (element) => [...element.getClientRects()].filter((box) => box.width > 1 && box.height > 1);
  const isVisible = (element) => element.checkVisibility({ visibilityProperty: true }) && boxes(element).length > 0;
  // A styled checkbox is often hidden, and worked by its label.
  const face = (element) => [element, ...(element.labels ?? [])].find(isVisible);
  const nextFrame = () => new Promise((done) => (requestAnimationFrame(done), setTimeout(done, 100)));

  function describe(element) {
    const name = element.localName + (element.id ? `#${element.id}` : element.classList[0] ? `.${element.classList[0]}` : "");
    const text = element.getAttribute("aria-label") ?? (element.labels?.[0] ?? element).textContent.slice(0, 500);
    return `<${name.slice(0, 60)}> ${tidy(text) && JSON.stringify(tidy(text).slice(0, 60))}`.trim();
  }

  function roots() {
    const found = [document];
    for (const root of found) {
      const walker = document.createTreeWalker(root, NodeFilter.SHOW_ELEMENT);
      while (walker.nextNode()) if (walker.currentNode.shadowRoot) found.push(walker.currentNode.shadowRoot);
    }
    return found;
  }

  // The innermost elements that hold the text, and those that are named by it, each with its words.
  function* holders(root, wanted) {
    const squeeze = (text) => text.replace(/\s+/g, "").toLowerCase();
    const squeezed = squeeze(wanted);
    const holds = (element) => !element.matches("head,script,style,option") && squeeze(element.textContent).includes(squeezed);
    const pending = [...root.children].filter(holds);
    for (const element of pending) {
      const before = pending.length;
      for (let child = element.firstElementChild; child; child = child.nextElementSibling) if (holds(child)) pending.push(child);
      if (pending.length > before) continue;
      yield [element.closest("label")?.control ?? element.closest("a[href],button") ?? element, element.textContent];
    }
    for (const element of root.querySelectorAll("[aria-label],[aria-labelledby],[placeholder],[title],[alt],input[value]")) {
      const names = ["aria-label", "placeholder", "title", "alt"].map((name) => element.getAttribute(name));
      names.push(root.getElementById(element.getAttribute("aria-labelledby"))?.textContent);
      if (element.matches("input") && !element.matches(FIELDS)) names.push(element.value);
      for (const name of names) if (name && squeeze(name).includes(squeezed)) yield [element, name];
    }
  }

  function bestMatches(text, wantsField) {
    const ranked = [];
    for (const root of roots()) {
      for (const [element, words] of holders(root, text)) {
        const closeness = tidy(words) === tidy(text) ? 2 : tidy(words).toLowerCase() === tidy(text).toLowerCase() ? 1 : 0;
        const rank = 16 * !!face(element) + 8 * (wantsField && element.matches(FIELDS)) + 2 * closeness + element.matches(CONTROLS);
        (ranked[rank] ??= new Set()).add(element);
      }
    }
    return [...(ranked.at(-1) ?? [])];
  }

  function elementAt(x, y) {
    let hit = document.elementFromPoint(x, y);
    for (let inner; (inner = hit?.shadowRoot?.elementFromPoint(x, y)) && inner !== hit; ) hit = inner;
    return hit;
  }

  function freePoint(element, shown) {
    let cover;
    for (const box of boxes(shown)) {
      const [left, top] = [Math.max(box.left, 0), Math.max(box.top, 0)];
      const [width, height] = [Math.min(box.right, innerWidth) - left, Math.min(box.bottom, innerHeight) - top];
      if (width <= 0 || height <= 0) continue;
      for (const [across, down] of [[0.5, 0.5], [0.15, 0.15], [0.85, 0.15], [0.15, 0.85], [0.85, 0.85]]) {
        const [x, y] = [left + width * across, top + height * down];
        const hit = elementAt(x, y);
        if ([element, ...(element.labels ?? [])].some((own) => contains(own, hit))) return { x, y };
        cover ??= hit;
      }
    }
    return { problem: cover ? `is covered by ${describe(cover)}` : "is outside the window" };
  }

  function announce(element) {
    for (const type of ["input", "change"]) element.dispatchEvent(new Event(type, { bubbles: true, composed: type === "input" }));
  }

  const operations = {
    // The element, or null, or what is wrong.
    find(selector, text, wantsField) {
      let found;
      try {
        found = selector ? roots().flatMap((root) => [...root.querySelectorAll(selector)]) : bestMatches(text, wantsField);
      } catch (error) {
        if (error.name === "SyntaxError") return "is not valid CSS.";
        throw error;
      }
      const visible = found.filter(face);
      if (visible.length < 2) return visible[0] ?? found[0] ?? null;
      return `matches ${visible.length} elements: ${visible.slice(0, 4).map(describe).join(", ")}. Use a ref from \`read\`.`;
    },

    present: () => ({ name: describe(this), problem: this.isConnected ? "" : "is no longer on the page" }),

    aim: async (mustBeEnabled) => {
      const name = describe(this);
      if (!this.isConnected) return operations.present();
      const shown = face(this);
      if (!shown) return { name, problem: "is not visible" };
      if (mustBeEnabled && this.closest(":disabled:not(fieldset),[aria-disabled=true]")) return { name, problem: "is disabled" };
      if (window !== top || freePoint(this, shown).problem) shown.scrollIntoView({ block: "center", inline: "center", behavior: "instant" });
      const place = () => JSON.stringify(shown.getBoundingClientRect());
      const before = place();
      await nextFrame();
      return before === place() ? { name, ...freePoint(this, shown) } : { name, problem: "is moving" };
    },

    // From a point in this frame element's page to the same point in ours.
    through: (innerX, innerY) => {
      const [box, style] = [this.getBoundingClientRect(), getComputedStyle(this)];
      const x = innerX + box.left + this.clientLeft + parseFloat(style.paddingLeft);
      const y = innerY + box.top + this.clientTop + parseFloat(style.paddingTop);
      const hit = elementAt(x, y);
      return hit === this ? { x, y } : { problem: hit ? `is covered by ${describe(hit)}` : "is outside the window" };
    },

    kindOfField: () => {
      const isField = this.matches("input,textarea") && !UNTYPED_TYPES.includes(this.type);
      if (!isField && !this.isContentEditable) return { error: "is not a text field" };
      return this.readOnly ? { error: "is read-only" } : { isPicked: PICKED_TYPES.includes(this.type) };
    },

    // What keys these take depends on the locale, and their pickers are outside the page.
    pick: (value) => {
      const before = this.value;
      this.focus();
      this.value = value;
      if (value && !this.value) return (this.value = before), { error: `does not take that value, as its type is ${this.type}` };
      announce(this);
      return {};
    },

    choose: (wanted) => {
      if (this.localName !== "select") return { error: "is not a <select>. Click it, and then its option" };
      const options = [...this.options];
      const option = options.find((each) => tidy(each.label) === tidy(wanted)) ?? options.find((each) => each.value === wanted);
      if (!option) return { error: `has no such option, only ${JSON.stringify(options.slice(0, 30).map((each) => each.label.slice(0, 60)))}` };
      if (option.matches(":disabled")) return { error: "has that option disabled" };
      this.focus();
      option.selected = !(this.multiple && option.selected);
      announce(this);
      return {};
    },

    focus: () => (this.focus(), this.matches(":focus-within") ? {} : { error: "cannot take the focus" }),
    reveal: () => (this.scrollIntoView({ block: "center", inline: "center", behavior: "instant" }), {}),
  };
  return operations[operation](...parameters);
}

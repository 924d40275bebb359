// All text goes in through textContent, so nothing that a model wrote can become markup.
const TAG_KEYS = "qweguopn"; // letters that do nothing in JupyterLab if the focus is elsewhere

function add(parent, tag, className = "", text = "") {
  return parent.appendChild(Object.assign(document.createElement(tag), { className, textContent: text }));
}

function render({ model, el }) {
  const box = add(el, "div", "promptlab tex2jax_ignore mathjax_ignore");
  box.tabIndex = 0;
  box.dataset.lmSuppressShortcuts = "true";
  let keys, status, note, waiting;

  // One message at a time: a second key press must not land on an item that nobody has seen.
  function send(message) {
    if (waiting) return;
    waiting = true;
    status.textContent = "Saving… (waiting for the kernel)";
    const page = model.get("page");
    model.send({ item: page.item, ...(note.value !== page.note && { note: note.value }), ...message });
  }

  function button(parent, text, key, message, pressed) {
    const made = add(parent, "button", "", text);
    if (key && key !== text && key.length === 1) add(made, "kbd", "", key).ariaHidden = "true";
    if (pressed !== undefined) made.ariaPressed = String(pressed);
    made.onmousedown = (event) => event.preventDefault(); // an unsent note goes with this click
    made.onclick = () => (send(message), box.focus({ preventScroll: true }));
    if (key) keys[key] = message;
  }

  function passage(parent, className, title, text) {
    const part = add(parent, "div", className);
    add(part, "div", "title", title);
    add(part, "div", text.trim() ? "text" : "text faint", text.trim() ? text : "(empty)").dir = "auto";
  }

  function draw() {
    const page = model.get("page");
    const focused = box.contains(document.activeElement);
    waiting = true; // taking the note box away must not send it
    keys = {};
    box.replaceChildren();
    const top = add(box, "div", "row");
    add(top, "b", "", `Item ${page.position} of ${page.total}`);
    Object.assign(add(top, "progress"), { max: page.total, value: page.total - page.left });
    const progress = page.left ? `${page.left} left` : "All labelled";
    status = add(top, "span", page.error ? "status error" : "status faint", page.error ?? `${progress}, saved as ${page.rater}`);
    status.role = "status";
    button(top, "← Back", "arrowleft", { move: -1 });
    button(top, "Next →", "arrowright", { move: 1 });
    if (page.task) passage(box, "given", "task", page.task);
    for (const [title, text] of page.context) passage(box, "given", title, text);
    const answers = add(box, "div", "answers");
    page.answers.forEach((text, n) => passage(answers, "answer", page.answers[1] === undefined ? "answer" : `answer ${"AB"[n]}`, text));
    if (page.choices.length) {
      const row = add(box, "div", "row");
      add(row, "span", "faint", "Errors, if any:");
      page.choices.forEach((tag, n) => {
        const on = page.tags.includes(tag);
        button(row, tag, TAG_KEYS[n], { tags: on ? page.tags.filter((t) => t !== tag) : [...page.tags, tag] }, on);
      });
    }
    const [current] = page.criteria.find(([name]) => !(name in page.scores)) ?? page.criteria[0];
    for (const [name, description] of page.criteria) {
      const part = add(box, "div", name === current ? "criterion current" : "criterion");
      const words = add(part, "div");
      if (page.criteria.length > 1) add(words, "b", "", `${name} `);
      add(words, "span", "", description);
      const row = add(part, "div", "row");
      for (const [value, text, key] of page.options)
        button(row, text, name === current && key, { scores: { [name]: value } }, page.scores[name] === value);
    }
    note = Object.assign(add(box, "input"), { value: page.note, placeholder: "Note (optional)" });
    note.onchange = () => send({});
    add(box, "div", "faint hint", "Click here, then use the keys: digits score, letters tag, arrows move.");
    if (focused) box.focus({ preventScroll: true });
    waiting = false;
  }

  box.onkeydown = (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey || event.target === note) return;
    // The key's place counts too, so that shortcuts work on a Korean or Russian layout.
    const message = keys[event.key.toLowerCase()] ?? keys[event.code.replace(/^(Key|Digit)/, "").toLowerCase()];
    if (!message) return;
    event.preventDefault();
    event.stopPropagation();
    if (!event.repeat) send(message);
  };
  model.on("change:page", draw);
  draw();
  return () => model.off("change:page", draw);
}

export default { render };

// The graph, with a token for each message that travels to the node that receives it.

const [FLIGHT, ALL_FLIGHTS] = [600, 3000]; // the most milliseconds for one message, and for those that go in turn
const [LEAST_ZOOM, LARGEST_ZOOM] = [0.8, 1.7];
const calm = matchMedia("(prefers-reduced-motion: reduce)");

/** When the messages of an iteration leave, in order, and how long each takes. */
function timetable(n) {
  const turns = [...new Set(data.messages.map(({ values, token }) => token && values[n]?.turn).filter(Number.isInteger))];
  return { turns: turns.sort((a, b) => a - b), duration: Math.min(FLIGHT, ALL_FLIGHTS / turns.length) };
}

function graphView(actions) {
  const picture = byId("graph");
  const links = data.links.map((link) =>
    svg("path", { class: `link ${link.sign}`, d: pathThrough(link.path), style: `stroke-width: ${link.width}` }),
  );
  const vertices = data.vertices.map((vertex, k) => {
    const button = vertex.factor ? {} : asButton(`Make ${vertex.name} the root`, () => actions.setRoot(k));
    const kind = vertex.factor ? "factor" : "node";
    return svg("g", { class: `vertex ${kind}`, style: `transform: ${placed(vertex.at)}`, "data-vertex": k, ...button }, vertexShape(vertex));
  });
  const notes = data.vertices.map((vertex) =>
    svg("text", { class: vertex.factor ? "note name" : "note", style: `transform: ${placed(vertex.noteAt)}` }),
  );

  function tokenFor(message, k) {
    const { flight, size, heading } = message.token;
    // The point of the token sticks out towards the receiver.
    const [cos, sin] = [Math.cos(heading), Math.sin(heading)];
    const rim = size ? Math.min(size[0] / Math.abs(cos), size[1] / Math.abs(sin)) + 2 + 8 * Math.abs(cos * sin) : 0;
    const point = svg("path", { d: "M6,0L-4,5L-4,-5Z", style: `transform: rotate(${heading}rad) translate(${rim}px)` });
    const body = size
      ? [svg("rect", { x: -size[0], y: -size[1], width: 2 * size[0], height: 2 * size[1], rx: 4 }), svg("text")]
      : svg("circle", { r: 8 });
    const button = asButton(`Open the message ${message.name}`, () => actions.open(k));
    const style = `transform: ${placed(flight.at(-1))}`;
    return svg("g", { class: "message", style, ...button }, point, body, svg("title", {}, message.name));
  }
  const tokens = data.messages.map((message, k) => message.token && tokenFor(message, k));
  picture.append(...links, ...notes, ...vertices, ...tokens.filter(Boolean));

  // A low graph takes more of its row, and a long one takes all of it.
  const aspect = data.bounds[2] / data.bounds[3];
  document.body.style.setProperty("--share", `${Math.max(42, Math.min(30 * aspect, 62))}%`);
  picture.style.setProperty("--least-width", `${LEAST_ZOOM * data.bounds[2]}px`);
  picture.style.setProperty("--least-height", `${LEAST_ZOOM * data.bounds[3]}px`);
  document.body.classList.toggle("long", aspect > 3.2 && data.bounds[2] > 620);

  function fit() {
    const [x, y, width, height] = data.bounds;
    const [across, down] = boxOf(picture);
    const [w, h] = [Math.max(width, across / LARGEST_ZOOM), Math.max(height, down / LARGEST_ZOOM)];
    picture.setAttribute("viewBox", [x - (w - width) / 2, y - (h - height) / 2, w, h].join(" "));
  }

  function fly(token, message, turn, duration) {
    const frames = message.token.flight.map((point, k) => ({ transform: placed(point), opacity: Math.min(k, 1) }));
    token.animate(frames, { duration, delay: turn * duration, easing: "ease-in-out", fill: "backwards" });
  }

  let shown = 0;
  return ({ n, root, chosen }) => {
    fit();
    data.vertices.forEach((vertex, k) => {
      vertices[k].classList.toggle("root", k === root);
      if (!vertex.factor) vertices[k].setAttribute("aria-pressed", k === root);
      setLines(notes[k], vertex.factor ? vertex.name : vertex.notes[n]);
    });
    const { turns, duration } = timetable(n);
    data.messages.forEach((message, k) => {
      const token = tokens[k];
      if (!token) return;
      const [value, before] = [n, n - 1].map((when) => message.values[lastSent(message, when)]);
      const written = (form) => form && `J ${form.J}\nh ${form.h}`;
      token.style.display = value ? "" : "none";
      token.classList.toggle("changed", n > 0 && written(value) !== written(before));
      token.classList.toggle("silent", Boolean(value?.silent));
      token.classList.toggle("chosen", k === chosen?.message);
      if (message.token.size) setLines(token.querySelector("text"), written(value));
      if (n !== shown) token.getAnimations().forEach((flight) => flight.cancel());
      if (n === shown + 1 && message.values[n] && !calm.matches) fly(token, message, turns.indexOf(value.turn), duration);
    });
    shown = n;
  };
}

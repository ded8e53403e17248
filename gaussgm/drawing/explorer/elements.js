// Making elements. Every string becomes a text node or an attribute, so a label can never be read as markup.

const byId = (id) => document.getElementById(id);

// All the numbers on the page are in here, as the engine gave them. The scripts only show them.
const data = JSON.parse(byId("data").textContent);

function filled(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value !== undefined) element.setAttribute(name, value);
  }
  element.append(...children.flat(Infinity).filter(Boolean));
  return element;
}

const html = (tag, attributes = {}, ...children) => filled(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  filled(document.createElementNS(byId("graph").namespaceURI, tag), attributes, children);

/** The attributes that make part of a picture act as a button. */
function asButton(label, act) {
  const onkeydown = (event) => {
    if (event.key !== "Enter" && event.key !== " ") return;
    event.preventDefault();
    act();
  };
  return { role: "button", tabindex: 0, "aria-label": label, onclick: act, onkeydown };
}

function setLines(element, text) {
  const lines = text.split("\n");
  const line = (words, k) => svg("tspan", { x: 0, y: `${1.2 * (k - (lines.length - 1) / 2)}em` }, words);
  element.replaceChildren(...lines.map(line));
  return element;
}

const placed = ([x, y]) => `translate(${x}px, ${y}px)`;
const pathThrough = (points) => `M${points.join("L")}`;

/** A node or a factor about the origin, as both the graph and the tree draw it. */
function vertexShape(vertex) {
  const [rx, ry] = vertex.radii;
  if (vertex.factor) return [svg("rect", { x: -rx, y: -ry, width: 2 * rx, height: 2 * ry })];
  return [svg("ellipse", { rx, ry, fill: vertex.fill }), svg("text", {}, vertex.text)];
}

/** The last iteration up to `n` that sent this message. It is -1 for a reply that has never been sent. */
const lastSent = (message, n) => message.values.findLastIndex((value, k) => value && k <= n);

/** The size of a picture's box, in units that grow with the page's text. */
function boxOf(picture) {
  const zoom = parseFloat(getComputedStyle(document.body).fontSize) / 14;
  const { width, height } = picture.getBoundingClientRect();
  return [Math.max(width, 60) / zoom, Math.max(height, 60) / zoom];
}

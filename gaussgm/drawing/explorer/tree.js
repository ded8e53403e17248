// The computation tree of the root. It grows with each iteration, and each edge is a message that was once sent.

const [LABEL_WIDTH, LABEL_RISE] = [70, 64]; // the room that a message needs to be written on its edge
const LETTER_WIDTH = 6;

/** A factor's name goes below it if nothing else does, and otherwise on the side away from its parent. */
function writeName(element, { vertex, sums, at, parent, room, scale }) {
  const [letters, side] = [[...data.vertices[vertex].name], sums ? Math.sign(at[0] - parent.at[0]) || 1 : 0];
  const fitting = scale < 0.75 ? 0 : Math.floor((side ? room - 22 : room) / LETTER_WIDTH);
  const number = data.vertices[vertex].name.match(/[\d, ]*$/)[0]; // which tells it from others of its kind
  const cut = fitting < number.length + 4 ? [] : [...letters.slice(0, fitting - number.length - 1), "\u2026", number];
  element.textContent = (letters.length <= fitting ? letters : cut).join("");
  element.style.transform = placed(side ? [11 * side, 1] : [0, 15]);
  element.style.textAnchor = ["end", "middle", "start"][side + 1];
}

function treeView(actions) {
  const picture = byId("tree");
  const [lines, shapes] = [svg("g"), svg("g")];
  picture.append(lines, shapes);
  const drawn = new Map();

  function sprout(branch, from) {
    const vertex = data.vertices[branch.vertex];
    const kind = !vertex ? "beyond" : vertex.factor ? "factor" : "node";
    const act = kind === "node" && { onclick: () => actions.setRoot(branch.vertex) };
    const look = { class: `vertex ${kind}${branch.parent ? "" : " root"}`, style: `transform: ${placed(from)} scale(0)` };
    const body = vertex ? [vertexShape(vertex), svg("title", {}, vertex.name)] : svg("text", {}, "\u22ee");
    const parts = { shape: shapes.appendChild(svg("g", { ...look, "data-vertex": branch.vertex, ...act }, body)) };
    if (!branch.parent) return parts;
    if (kind === "factor") parts.name = parts.shape.appendChild(svg("text", { class: "name" }));
    const message = data.messages[branch.message];
    parts.line = svg("path", { class: `link ${data.links[message.link]?.sign ?? ""}`, d: pathThrough([from, from]) });
    parts.reach = svg("path", { class: "reach", d: pathThrough([from, from]) }, svg("title", {}, message.name));
    parts.label = svg("text", { class: "carried" });
    parts.edge = lines.appendChild(svg("g", {}, parts.reach, parts.line, parts.label));
    return parts;
  }

  function caption(root, n, whole, partial) {
    const { size, indefinite } = data.sums[data.beliefs[root][n]];
    const nodes = size ? `: ${size} node${size === "1" ? "" : "s"}` : "";
    byId("tree-size").textContent = `of ${data.vertices[root].name}${nodes}`;
    const broken = "This tree is not positive definite, though the model is: the sum at a red ring has no variance.";
    const note = indefinite && !data.damping ? broken : data.treeNote;
    byId("tree-note").textContent = (whole ? "" : "Only its top is drawn. ") + note + (partial ? " An edge to \u22ee stands for a part that is not shown." : "");
  }

  /** Gives each branch its place and its scale. A crowded layer shrinks by itself, so the top stays legible. */
  function arrange(branches, across, down) {
    const radii = branches.map(({ vertex }) => data.vertices[vertex]?.radii ?? [7, 7]);
    const widest = 2 * Math.max(...radii.map(([rx]) => rx)) + 5;
    const step = Math.min((across - widest / 2) / branches[0].leaves, Math.max(2.2 * widest, 2 * LABEL_WIDTH));
    const stride = data.vertices.at(-1).factor ? 2 : 1; // layers from a node to the next
    const rise = Math.min(stride === 1 ? 78 : 56, (down - 10 * stride) / (branches.at(-1).depth + (stride + 1) / 2));
    const [gaps, edgeGaps] = [[], []]; // the least in each layer
    branches.forEach((branch, k) => {
      const [before, { depth, column, parent }] = [branches[k - 1], branch];
      const [gap, above] = before?.depth === depth ? [column - before.column, parent.column - before.parent.column] : [Infinity, 0];
      gaps[depth] = Math.min(gaps[depth] ?? Infinity, gap * step);
      edgeGaps[depth] = Math.min(edgeGaps[depth] ?? Infinity, ((gap + above) / 2) * step);
      branch.at = [across / 2 + (branch.column - branches[0].column) * step, (branch.depth + (stride + 1) / 4) * rise];
    });
    for (const branch of branches) {
      branch.scale = Math.max(Math.min(1.1, gaps[branch.depth] / widest, (rise * (stride + 1)) / 76), 0.08);
      branch.roomy = edgeGaps[branch.depth] >= LABEL_WIDTH && rise >= LABEL_RISE;
      branch.room = Math.min(gaps[branch.depth], 2 * branch.at[0], 2 * (across - branch.at[0])) / branch.scale;
    }
  }

  return ({ n, root, chosen }) => {
    const { branches, whole } = unrolled(root, n);
    caption(root, n, whole, branches.some(({ vertex }) => vertex === undefined));
    const box = boxOf(picture);
    picture.setAttribute("viewBox", [0, 0, ...box].join(" "));
    arrange(branches, ...box);
    const keep = new Map(branches.map(({ key, vertex }) => [key, vertex]));
    for (const [key, { shape, edge, vertex }] of drawn) {
      if (keep.has(key) && keep.get(key) === vertex) continue;
      [shape, edge].forEach((element) => element?.remove());
      drawn.delete(key);
    }
    for (const branch of branches.filter(({ key }) => !drawn.has(key))) {
      drawn.set(branch.key, { vertex: branch.vertex, ...sprout(branch, (branch.parent ?? branch).at) });
    }
    picture.getBoundingClientRect(); // so that new nodes are seen to grow from their parents

    const open = chosen && lastSent(data.messages[chosen.message], Math.max(n - chosen.lag, 0));
    for (const branch of branches) {
      const { shape, line, reach, label, edge, name } = drawn.get(branch.key);
      const { parent, at, message, sent } = branch;
      shape.style.transform = `${placed(at)} scale(${branch.scale})`;
      shape.classList.toggle("improper", Boolean(branch.sum?.negative));
      if (!parent) continue;
      if (name) writeName(name, branch);
      // A message is all that hangs below its edge, integrated out.
      const isOpen = message === chosen?.message && sent === open;
      branch.inside = isOpen || parent.inside;
      edge.classList.toggle("chosen", isOpen);
      edge.classList.toggle("inside", Boolean(branch.inside));
      edge.style.setProperty("--scale", Math.max(branch.scale, 0.3));
      for (const path of [line, reach]) path.setAttribute("d", pathThrough([at, parent.at]));
      edge.onclick = () => actions.open(message, n - sent);
      const { J, h } = data.messages[message].values[sent];
      setLines(label, branch.roomy && h.length === 1 ? `J ${J}\nh ${h}` : "");
      label.style.transform = placed([(at[0] + parent.at[0]) / 2, (at[1] + parent.at[1]) / 2]);
    }
  };
}

// Each belief beside the exact marginal: as numbers, as a density, and over the iterations.

// A bell about the origin, one unit high, with a standard deviation of 1.
const BELL = pathThrough(Array.from({ length: 41 }, (_, k) => k / 5 - 4).map((x) => [x, -Math.exp((-x * x) / 2)]));

function beliefsView(actions) {
  const rows = data.rows.map((belief) => {
    const swatch = html("span", { class: "swatch", style: `background: ${data.vertices[belief.vertex].fill}` });
    const [mean, variance, bell] = [html("td", { class: "mean" }), html("td", { class: "variance" }), svg("path", { class: "bump", d: BELL })];
    const away = svg("path", { class: "away", d: "M4.4,-0.7L3.6,-1.1V-0.3Z" }); // points to a belief that is out of sight
    const density = svg("svg", { viewBox: "-4.5 -1.5 9 1.55", preserveAspectRatio: "none", "aria-hidden": true }, svg("path", { class: "bump truth", d: BELL }), bell, away);
    const row = html(
      "tr",
      { "data-vertex": belief.vertex },
      html("td", {}, html("button", { onclick: () => actions.setRoot(belief.vertex) }, swatch, belief.name)),
      mean,
      html("td", { class: "exact" }, belief.exact[0]),
      variance,
      html("td", { class: "exact" }, belief.exact[1]),
      html("td", {}, density),
    );
    return { belief, row, mean, variance, bell, away };
  });
  byId("beliefs").tBodies[0].append(...rows.map(({ row }) => row));

  let shownRoot = null;
  return ({ n, root }) => {
    // Not scrollIntoView, which would move the notebook too.
    const [box, { offsetTop }] = [byId("beliefs").parentNode, rows.find(({ belief }) => belief.vertex === root).row];
    if (root !== shownRoot && Math.abs(offsetTop - box.scrollTop - box.clientHeight / 2) > box.clientHeight / 2 - 25) {
      box.scrollTop = offsetTop - box.clientHeight / 2;
    }
    shownRoot = root;
    for (const { belief, row, mean, variance, bell, away } of rows) {
      const [error, ratio] = [belief.errors[n], belief.ratios[n]];
      const proper = error !== null && ratio > 0;
      [mean.textContent, variance.textContent] = [belief.means[n], belief.variances[n]];
      row.classList.toggle("root", belief.vertex === root);
      row.classList.toggle("improper", !proper);
      bell.style.visibility = proper ? "" : "hidden";
      away.style.transform = `scale(${proper && Math.abs(error) > 5 ? Math.sign(error) : 0}, 1)`;
      if (proper) bell.style.transform = `translate(${Math.max(-99, Math.min(error, 99))}px) scale(${ratio ** 0.5}, ${ratio ** -0.5})`;
    }
  };
}

// Errors fall or grow geometrically, which is straight on a log scale. Below this they are rounding.
const LEAST_ERROR = 1e-12;
const ERRORS = {
  heights: (row) => row.errors.map((error) => (error === null ? null : Math.log10(Math.max(Math.abs(error), LEAST_ERROR)))),
  range: (low, high) => [Math.floor(Math.min(low, -1)), Math.ceil(Math.max(high, 0))],
  level: 0,
  tick: (height) => (Math.abs(height) < 4 ? `${+`1e${height}`}` : `1e${height}`),
};
// An improper belief can be off by any amount, and must not flatten the rest.
const RATIOS = {
  heights: (row) => row.ratios,
  range: (low, high) => [Math.max(Math.min(low, 0.99), -4), Math.min(Math.max(high, 1.01), 6)],
  level: 1,
  tick: (height) => `${+height.toPrecision(3)}`,
};

/** One curve for each belief, up to the present iteration. */
function chartView(id, scale) {
  const picture = byId(id);
  const curves = data.rows.map((row) => ({ vertex: row.vertex, heights: scale.heights(row) }));
  const known = curves.flatMap(({ heights }) => heights).filter((height) => height !== null);
  const [low, high] = scale.range(...[Math.min, Math.max].map((end) => known.reduce((a, b) => end(a, b), scale.level)));

  return ({ n, root }) => {
    const box = boxOf(picture);
    const [left, right, top, bottom] = [42, box[0] - 10, 8, box[1] - 18];
    const x = (k) => left + ((right - left) * k) / Math.max(data.last, 1);
    const y = (height) => bottom - ((bottom - top) * (Math.max(low, Math.min(height, high)) - low)) / (high - low);
    const curve = ({ vertex, heights }) => {
      const step = (height, k) => (height === null ? "" : `${(heights[k - 1] ?? null) === null ? "M" : "L"}${x(k)},${y(height)}h0`);
      return svg("path", { class: vertex === root ? "curve root" : "curve", "data-vertex": vertex, d: heights.slice(0, n + 1).map(step).join("") });
    };
    const heights = [scale.level, ...[low, high].filter((height) => Math.abs(y(height) - y(scale.level)) > 11)];
    const steps = [n, ...[0, data.last].filter((k) => Math.abs(x(k) - x(n)) > 24)];
    picture.setAttribute("viewBox", [0, 0, ...box].join(" "));
    picture.replaceChildren(
      svg("path", { class: "axis", d: `M${left},${top}V${bottom}H${right}M${x(n)},${top}V${bottom}` }),
      svg("path", { class: "level", d: `M${left},${y(scale.level)}H${right}` }),
      ...heights.map((height) => svg("text", { class: "tick side", x: left - 5, y: y(height) }, scale.tick(height))),
      ...steps.map((k) => svg("text", { class: "tick", x: x(k), y: bottom + 10 }, `${k}`)),
      ...[false, true].flatMap((isRoot) => curves.filter(({ vertex }) => (vertex === root) === isRoot).map(curve)),
    );
  };
}

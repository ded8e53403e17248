// The state of the page, and the buttons and keys that change it.

const REST = 550; // milliseconds between the last message of one iteration and the first of the next

// `chosen` is a message, and how many iterations before the present one it was sent; or null, for the root's belief.
const state = { n: 0, root: data.root, chosen: null };
let timer = null;

const actions = {
  setRoot: (root) => update({ root, chosen: null }),
  open(message, lag = 0, fromPanel = false) {
    update({ chosen: message === null ? null : { message, lag } });
    if (fromPanel) byId("arithmetic").focus(); // the button that was pressed is gone
  },
};
const views = [
  graphView(actions),
  treeView(actions),
  beliefsView(actions),
  chartView("mean-chart", ERRORS),
  chartView("variance-chart", RATIOS),
  arithmeticView(actions),
];

function update(change = {}) {
  Object.assign(state, change);
  byId("slider").value = state.n;
  byId("iteration").textContent = `Iteration ${state.n} of ${data.last}`;
  byId("play").textContent = timer ? "Pause" : "Play";
  byId("back").setAttribute("aria-disabled", state.n === 0);
  byId("step").setAttribute("aria-disabled", state.n === data.last);
  for (const view of views) view(state);
}

function goTo(n, playing = false) {
  clearTimeout(timer);
  n = Math.max(0, Math.min(n, data.last));
  const { turns, duration } = timetable(n);
  timer = playing && n < data.last ? setTimeout(() => goTo(n + 1, true), REST + turns.length * duration) : null;
  update({ n });
}

const togglePlay = () => (timer ? goTo(state.n) : goTo(state.n < data.last ? state.n + 1 : 0, true));

function setDark(dark) {
  document.documentElement.classList.toggle("dark", dark);
  byId("theme").textContent = dark ? "Light" : "Dark";
}

/** One panel fills the page, for a large graph or a large room. */
function enlarge(section) {
  for (const other of document.querySelectorAll("section")) {
    other.classList.toggle("enlarged", other === section);
    other.querySelector(".enlarge")?.setAttribute("aria-pressed", other === section);
  }
  update();
}

/** Pointing at a node lights it up everywhere: in the graph, at each of its copies in the tree, and in the table. */
function light(event) {
  const vertex = event.target.closest?.("[data-vertex]")?.dataset.vertex;
  for (const element of document.querySelectorAll("[data-vertex]")) element.classList.toggle("lit", element.dataset.vertex === vertex);
}

const keys = {
  Escape: () => (document.querySelector(".enlarged") ? enlarge(null) : actions.open(null)),
  ArrowRight: () => goTo(state.n + 1),
  ArrowLeft: () => goTo(state.n - 1),
  Home: () => goTo(0),
  End: () => goTo(data.last),
  " ": togglePlay,
};
addEventListener("keydown", (event) => {
  const pressesButton = event.key === " " && event.target.closest("button");
  if (!keys[event.key] || event.defaultPrevented || pressesButton || event.altKey || event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  keys[event.key]();
});
addEventListener("resize", () => update());
addEventListener("pointerover", light);
addEventListener("focusin", light);
for (const button of document.querySelectorAll(".enlarge")) {
  button.onclick = () => enlarge(button.closest(".enlarged") ? null : button.closest("section"));
}
byId("to-belief").onclick = () => actions.open(null, 0, true);
byId("screen").hidden = !document.fullscreenEnabled;
byId("screen").onclick = () => (document.fullscreenElement ? document.exitFullscreen() : document.documentElement.requestFullscreen());
byId("back").onclick = keys.ArrowLeft;
byId("step").onclick = keys.ArrowRight;
byId("play").onclick = togglePlay;
byId("slider").oninput = (event) => goTo(Number(event.target.value));
byId("theme").onclick = () => setDark(!document.documentElement.classList.contains("dark"));
const night = matchMedia("(prefers-color-scheme: dark)");
night.onchange = () => setDark(night.matches);

setDark(night.matches);
byId("slider").max = data.last;
byId("title").textContent = data.title;
byId("summary").textContent = data.summary;
for (const id of ["verdict", "stopped"]) Object.assign(byId(id), { textContent: data[id] ?? "", hidden: !data[id] });
update();

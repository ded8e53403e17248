// How the root's belief, or the chosen message, was made. Each of its inputs opens in turn, back to the start.

/** A matrix is a list of rows of text. */
function matrix(rows) {
  if (rows.length === 1 && rows[0].length === 1) return html("span", { class: "number" }, rows[0][0]);
  const style = `grid-template-columns: repeat(${rows[0].length}, auto)`;
  return html("span", { class: "matrix", style }, rows.flat().map((text) => html("span", { class: "number" }, text)));
}

const transposed = (rows) => rows[0].map((_, k) => rows.map((row) => row[k]));
const term = (rows) => (rows.flat().length === 1 && rows[0][0].startsWith("-") ? ["(", matrix(rows), ")"] : matrix(rows));
const result = (rows) => html("span", { class: "result" }, matrix(rows));
const equation = (...parts) => html("div", { class: "equation" }, parts);
const inverse = () => html("sup", {}, "\u22121");
const hint = (...parts) => html("p", { class: "hint" }, parts);

/** The sender's other variables are integrated out: a Schur complement. */
function schurComplement({ rule, values }, sent, old) {
  const totals = values[sent].sums.map((k) => data.sums[k].total);
  const h = totals.flatMap((total) => total.h);
  const J = () => (totals.length === 1 ? term(totals[0].J) : ["diag(", totals.map(({ J }, k) => [k && ", ", matrix(J)]), ")"]);
  const pivot = () => [rule.others ? ["(", matrix(rule.others.J), " + ", J(), ")"] : J(), inverse()];
  const right = { J: term(transposed(rule.across)), h: rule.others ? ["(", matrix(rule.others.h), " + ", term(h), ")"] : term(h) };
  return ["J", "h"].map((part) => {
    const fresh = [rule.own ? [matrix(rule.own[part]), " \u2212 "] : "\u2212", term(rule.across), " \u00b7 ", pivot(), " \u00b7 ", right[part]];
    const damped = data.damping && [`${data.damping[0]} \u00b7 (`, fresh, `) + ${data.damping[1]} \u00b7 `, term(old[part])];
    return equation(`${part} = `, damped || fresh, html("span", { class: "equals" }, " = ", result(values[sent][part])));
  });
}

/** The same in symbols. "B_r" is B with a subscript. */
function formula(rule) {
  const [J, h] = rule.own
    ? ["A_rr \u2212 A_rs (A_ss + J_sum)^ A_sr", "b_r \u2212 A_rs (A_ss + J_sum)^ (b_s + h_sum)"]
    : ["\u2212J_rs J_sum^ J_sr", "\u2212J_rs J_sum^ h_sum"];
  const piece = (text) => (text === "^" ? inverse() : text[0] === "_" ? html("sub", {}, text.slice(1)) : text);
  const key = rule.own ? "the factor is (A, b); r receives, and s is the rest" : "s sends and r receives";
  const phrase = (text) => html("span", {}, text.split(/(_[a-z]+|\^)/).map(piece));
  return html("p", { class: "hint formula" }, [`J = ${J}`, `h = ${h}`, `(${key})`].map(phrase));
}

const asMoments = ({ mean, cov }) =>
  mean && equation("As a density: mean ", result(mean), mean.length > 1 ? ", covariance " : ", variance ", result(cov));

function arithmeticView(actions) {
  /** A node's own h and J, and the messages that it had. */
  function added(number, n, show = matrix) {
    const sum = data.sums[number];
    const row = (name, when, { J, h }, cell = matrix, attributes = {}) =>
      html("tr", attributes, html("td", {}, name), html("td", { class: "hint" }, when), html("td", {}, cell(J)), html("td", {}, cell(h)));
    const input = ([k, sent]) => {
      const button = html("button", { onclick: () => actions.open(k, n - sent, true) }, data.messages[k].name);
      return row(button, sent ? `${sent}` : "start", data.messages[k].values[sent]);
    };
    const [own, heads] = [data.own[sum.node], [`at ${data.vertices[sum.node].name}`, "iteration", "J", "h"]];
    const body = [own && row("its own", "", own), sum.inputs.map(input), row("sum", "", sum.total, show, { class: "total" })];
    return html("table", {}, html("thead", {}, html("tr", {}, heads.map((text) => html("th", {}, text)))), html("tbody", {}, body));
  }

  function ofBelief(root, n) {
    const { total } = data.sums[data.beliefs[root][n]];
    const without = total.silent ? "No message has told it anything yet." : "J is not positive definite, so this is not a density.";
    return [hint("A belief adds up every message. Open one to see where it came from."), added(data.beliefs[root][n], n, result), asMoments(total) || hint(without)];
  }

  function ofMessage(message, sent, n) {
    if (sent < 0) return [hint("Nothing has been sent yet. Take a step.")];
    const { rule, values } = message;
    const value = values[sent];
    const stated = (words) => [equation("J = ", result(value.J), "   h = ", result(value.h)), asMoments(value), hint(words)];
    if (data.vertices[message.to].factor) {
      return [hint("A variable passes on what its other factors have told it."), added(value.sums[0], n, result), asMoments(value)];
    }
    if (!rule) return stated("It comes from beyond the part that is shown.");
    if (!rule.gone.length) return stated("A factor of one variable sends itself, every time.");
    if (sent === 0) return stated("This is where the message starts. Take a step to see it computed.");
    if (!value.sums || (data.damping && !value.once)) return stated("It was made from a message that this iteration went on to replace.");
    const left = data.vertices[rule.own ? message.from : message.to].name;
    return [
      hint(`1. Add up everything but what came from ${left}.`),
      value.sums.map((number) => added(number, n)),
      hint(`2. Multiply by the ${rule.own ? "factor" : "edge"}, and integrate out ${rule.gone.join(", ")}.${data.damping ? " Then mix in the old message." : ""}`),
      formula(rule),
      schurComplement(message, sent, values[lastSent(message, sent - 1)]),
      asMoments(value),
    ];
  }

  return ({ n, root, chosen }) => {
    const message = data.messages[chosen?.message];
    const sent = message ? lastSent(message, Math.max(n - chosen.lag, 0)) : n;
    const when = html("small", {}, sent > 0 ? `in iteration ${sent}` : "at the start");
    byId("arithmetic-title").replaceChildren(message ? `Message ${message.name} ` : `Belief of ${data.vertices[root].name} `, when);
    byId("to-belief").hidden = !message;
    byId("arithmetic").replaceChildren(...(message ? ofMessage(message, sent, n) : ofBelief(root, n)).flat().filter(Boolean));
  };
}

// The shape of a computation tree: follow each belief's sum back to its messages, and each message to its sums.

const [MOST_NODES, MOST_LAYERS] = [700, 25]; // more are specks

/**
 * A branch copies a `vertex`, and sent its parent the `message` of iteration `sent`. One with no vertex stands for a
 * part that is not on the page. Its `key` is its way from the root, which is the same at every iteration.
 */
function branchesBelow(parent) {
  const below = (message, sent, rest) => ({ parent, message, sent, key: `${parent.key} ${message}`, depth: parent.depth + 1, ...rest });
  if (parent.sums) {
    return parent.sums.map((k) => data.sums[k]).map((sum) => below(sum.reply, parent.sent, { vertex: sum.node, sum }));
  }
  return (parent.sum?.inputs ?? []).flatMap(([k, sent]) => {
    const { from, values } = data.messages[k];
    const { sums, silent } = values[sent];
    if (sent === 0 && silent) return [];
    if (data.vertices[from]?.factor && (sums || sent === 0)) return [below(k, sent, { vertex: from, sums })];
    return [below(k, sent, sums && { vertex: from, sum: data.sums[sums[0]] })];
  });
}

/** Layer by layer, for as many layers as can be drawn. */
function unrolled(root, n) {
  const branches = [];
  let layer = [{ vertex: root, sum: data.sums[data.beliefs[root][n]], key: `${root}`, depth: 0 }];
  while (layer.length && branches.length + layer.length <= MOST_NODES && layer[0].depth < MOST_LAYERS) {
    branches.push(...layer);
    layer = layer.flatMap(branchesBelow);
  }
  // Each subtree gets its own span of columns, with its root over the middle.
  for (const branch of branches.toReversed()) {
    branch.leaves ??= 1;
    if (branch.parent) branch.parent.leaves = (branch.parent.leaves ?? 0) + branch.leaves;
  }
  for (const branch of branches) {
    branch.free = branch.parent?.free ?? 0;
    branch.column = branch.free + branch.leaves / 2;
    if (branch.parent) branch.parent.free += branch.leaves;
  }
  return { branches, whole: !layer.length };
}

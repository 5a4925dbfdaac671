// Differences as lines of `{sign, text, old, new}`, where the sign is " ", "+", "-", or "@" for a gap.

const CONTEXT = 3;
const MAX_CELLS = 4_000_000;

const linesOf = (text) => (text ? text.replace(/\n$/, "").split("\n") : []);

export function compare(before, after) {
  const [a, b] = [linesOf(before), linesOf(after)];
  const width = b.length + 1;
  // The length of the longest common subsequence of each two tails. Texts too long for that are shown as replaced.
  const fits = a.length * width < MAX_CELLS;
  const common = new Uint16Array(fits ? (a.length + 1) * width : 0);
  for (let i = a.length - 1; fits && i >= 0; i--) {
    for (let j = b.length - 1; j >= 0; j--) {
      const at = i * width + j;
      common[at] = a[i] === b[j] ? common[at + width + 1] + 1 : Math.max(common[at + width], common[at + 1]);
    }
  }
  const lines = [];
  for (let i = 0, j = 0; i < a.length || j < b.length;) {
    const removes =
      i < a.length && (j === b.length || !fits || common[(i + 1) * width + j] >= common[i * width + j + 1]);
    if (a[i] === b[j]) (lines.push({ sign: " ", text: a[i++] }), j++);
    else lines.push(removes ? { sign: "-", text: a[i++] } : { sign: "+", text: b[j++] });
  }
  return lines;
}

export function withoutDistantLines(lines) {
  const isNear = (index) =>
    lines.slice(Math.max(0, index - CONTEXT), index + CONTEXT + 1).some(({ sign }) => sign !== " ");
  return lines.flatMap((line, index) =>
    isNear(index) ? [line] : index && !isNear(index - 1) ? [] : [{ sign: "@", text: "⋯" }],
  );
}

/** The hunks of one file's unified diff. */
export function parseUnified(patch) {
  const lines = [];
  let old, now;
  for (const line of linesOf(patch)) {
    const [sign, text, hunk] = [line[0], line.slice(1), /^@@ -(\d+)\S* \+(\d+)/.exec(line)];
    if (hunk) [old, now] = [+hunk[1], +hunk[2]];
    if (old === undefined) continue;
    if (hunk || sign === "\\") lines.push({ sign: "@", text: line });
    else lines.push({ sign, text, old: sign === "+" ? "" : old++, new: sign === "-" ? "" : now++ });
  }
  return lines;
}

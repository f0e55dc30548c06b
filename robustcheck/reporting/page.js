"use strict";
const details = JSON.parse(document.getElementById("details").textContent);
const dialog = document.querySelector("dialog");

// Strings are only ever appended as text, so a name cannot become markup.
function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

// A row's entries are text, or [text, the number to sort by].
function table(title, headers, rows, textColumns) {
  const side = (at) => ({ className: at < textColumns ? "text" : "" });
  const entry = (each, at) => {
    const made = element("td", side(at), Array.isArray(each) ? each[0] : each);
    if (Array.isArray(each)) made.dataset.value = each[1];
    return made;
  };
  const head = element("tr", {}, ...headers.map((name, at) => element("th", side(at), element("button", {}, name))));
  const body = element("tbody", {}, ...rows.map((row) => element("tr", {}, ...row.map(entry))));
  const whole = element("table", {}, element("thead", {}, head), body);
  return element("section", {}, element("h3", {}, title), element("div", { className: "table" }, whole));
}

function showCell(id) {
  const cell = details.cells[id];
  const { names, present, hits, sizes } = details.subjects[cell.subject];
  const seen = cell.sizes ?? sizes;
  const percent = (share) => [`${(100 * share).toFixed(1)}%`, share];
  const classes = present.flatMap((label, at) => {
    const [clean, corrupted] = [hits[at] / sizes[at], cell.hits[at] / seen[at]];
    const change = [(100 * (corrupted - clean)).toFixed(1), corrupted - clean];
    return seen[at] ? [[names[label], [`${seen[at]}`, seen[at]], percent(clean), percent(corrupted), change]] : [];
  });
  classes.sort((one, other) => one[4][1] - other[4][1]);
  const mistakes = cell.confusions.map(([truth, answer, count]) => [names[truth], names[answer], [`${count}`, count]]);
  const pairs = cell.flipped.map((each) =>
    element(
      "figure",
      {},
      element("img", { src: each.clean, alt: "clean" }),
      element("img", { src: each.corrupted, alt: "corrupted" }),
      element("figcaption", {}, `${each.image}: ${names[each.truth]}, taken for ${names[each.answer]}`),
    ),
  );
  const columns = (...parts) => element("div", { className: "columns" }, ...parts);
  dialog.replaceChildren(
    element("button", { onclick: () => dialog.close() }, "Close"),
    element("h2", { id: "cell-title" }, cell.title),
    element("p", {}, cell.sentence),
    ...(pairs.length ? [element("h3", {}, "Right when clean, wrong when corrupted"), columns(...pairs)] : []),
    columns(
      table("Classes", ["Class", "Images", "Clean", "Corrupted", "Change, points"], classes, 1),
      table("Commonest confusions", ["Class", "Taken for", "Images"], mistakes, 2),
    ),
  );
  dialog.showModal();
}

function sortBy(header) {
  const direction = header.ariaSort === "ascending" ? -1 : 1;
  for (const each of header.parentNode.cells) each.ariaSort = null;
  header.ariaSort = direction > 0 ? "ascending" : "descending";
  const body = header.closest("table").tBodies[0];
  const words = new Intl.Collator(undefined, { numeric: true });
  const rows = [...body.rows].sort((...pair) => {
    const [one, other] = pair.map((row) => row.cells[header.cellIndex]);
    const [first, second] = [one.dataset.value, other.dataset.value];
    // Entries with no figure stay at the end, either way.
    if ((first === undefined) !== (second === undefined)) return first === undefined ? 1 : -1;
    return direction * (first === undefined ? words.compare(one.textContent, other.textContent) : first - second);
  });
  body.append(...rows);
}

document.addEventListener("click", ({ target }) => {
  const [header, cell] = [target.closest("th"), target.closest("[data-cell]")];
  if (header) sortBy(header);
  if (cell) showCell(cell.dataset.cell);
});

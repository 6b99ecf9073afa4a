// The style and the script of the summary's page. The script only adds sorting and searching.
#pragma once

#include "render/page.hpp"

namespace pbsmem::summary {

inline constexpr PageAssets kSummaryPageAssets{.style = R"css(
body{max-width:80rem;padding:1rem 1.5rem}
nav{display:flex;flex-wrap:wrap;gap:.2rem 1.2rem;margin:-.5rem 0 1rem}
a{color:var(--blue)}
.layout{display:grid;gap:0 2.5rem;
grid-template-columns:repeat(auto-fit,minmax(min(var(--width),100%),1fr))}
.tiles{--width:9rem;gap:.8rem;margin:0 0 1rem}
.tiles div{padding:.6rem .9rem;background:var(--panel);border-radius:4px;font-size:.85rem}
.tiles b{display:block;font-size:1.6rem;line-height:1.3;overflow-wrap:anywhere}
.charts{--width:28rem}
.rankings{--width:20rem}
section{min-width:0}
section p.muted,section table,.bars{font-size:.85rem}
.bars{grid-template-columns:minmax(4rem,max-content) minmax(60%,1fr)}
.bars dt{overflow-wrap:anywhere}
.bars dd{padding-bottom:.3rem;
background:linear-gradient(var(--color),var(--color)) 0 100%/var(--length) .3rem no-repeat}
.data{max-height:36rem;overflow:auto}
.data th{position:sticky;top:0;background:var(--background);font-size:.8rem}
.data th,.data td{padding:.25rem .4rem;text-align:right}
.data td{white-space:nowrap;font-size:.8rem}
.data .t{text-align:left}
.data td.t{white-space:normal;overflow-wrap:anywhere;min-width:5.5rem}
.data tbody tr:hover{background:var(--panel)}
.data summary{padding:0}
.data .sub{display:none;color:var(--muted)}
.data .sub td:first-child{padding-left:1.5rem}
.data tbody:has(details[open]) .sub{display:table-row}
th button{all:unset;cursor:pointer}
th button:focus-visible{outline:2px solid var(--blue)}
th[aria-sort]{color:var(--text)}
th[aria-sort=ascending] button::after{content:"\a0\25b4"}
th[aria-sort=descending] button::after{content:"\a0\25be"}
input{font:inherit;font-size:.85rem;padding:.25rem .5rem;margin:.3rem 0;width:min(18rem,100%)}
@media print{.data{max-height:none}nav,input{display:none}}
)css",
                                               .script = R"js(
const collator = new Intl.Collator("en", {numeric: true});

// Each row is a tbody, so that it moves and hides together with its nested rows.
function sortRows(table, header) {
  const isText = header.classList.contains("t");
  const order = header.getAttribute("aria-sort");
  const isAscending = order ? order === "descending" : isText;
  for (const cell of header.parentNode.cells) cell.removeAttribute("aria-sort");
  header.setAttribute("aria-sort", isAscending ? "ascending" : "descending");
  const entries = [...table.tBodies].map(body => {
    const cell = body.rows[0].cells[header.cellIndex];
    return {body, isUnknown: cell.textContent === "-",
            key: isText ? cell.textContent : Number(cell.dataset.value)};
  });
  const compareKeys = isText ? collator.compare : (left, right) => left - right;
  entries.sort((left, right) => left.isUnknown - right.isUnknown ||
      (isAscending ? 1 : -1) * compareKeys(left.key, right.key) || 0);
  table.append(...entries.map(entry => entry.body));
}

function filterRows(table, query) {
  const matchesQuery = row => [...row.querySelectorAll(".t")].some(
      cell => cell.textContent.toLowerCase().includes(query));
  for (const body of table.tBodies) {
    const [row, ...nestedRows] = body.rows;
    const isMatch = matchesQuery(row);
    const isNestedMatch = !isMatch && nestedRows.some(matchesQuery);
    body.hidden = !isMatch && !isNestedMatch;
    const details = body.querySelector("details");
    if (details) details.open = isNestedMatch;
  }
}

for (const container of document.querySelectorAll(".data")) {
  const table = container.querySelector("table");
  for (const header of table.tHead.rows[0].cells) {
    const button = document.createElement("button");
    button.append(...header.childNodes);
    header.append(button);
    header.addEventListener("click", () => sortRows(table, header));
  }
  const input = Object.assign(document.createElement("input"),
                              {type: "search", placeholder: "Search", ariaLabel: "Search"});
  input.addEventListener("input", () => filterRows(table, input.value.trim().toLowerCase()));
  container.before(input);
}
)js"};

}  // namespace pbsmem::summary

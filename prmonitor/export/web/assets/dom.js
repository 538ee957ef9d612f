"use strict";
// Elements and formats. Strings only ever become text nodes, so users' text stays text.

const PAIR = ["precision", "recall"];
const byId = (id) => document.getElementById(id);
const present = (children) => children.flat(Infinity).filter(Boolean);

/** `h("td.count", {title: "..."}, child, ...)`. Attributes may be left out; falsy children are. */
function h(name, ...children) {
  const [tag, ...classes] = name.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  for (const [key, value] of Object.entries(attributes)) {
    if (value !== undefined) element.setAttribute(key, value);
  }
  element.append(...present(children));
  return element;
}

/** Change only what differs, so that a refresh keeps focus, scrolling and selected text. */
function fill(id, ...children) {
  morph(byId(id), h("div", children));
}

function morph(old, fresh) {
  const wanted = [...fresh.childNodes];
  while (old.childNodes.length > wanted.length) old.lastChild.remove();
  wanted.forEach((node, i) => {
    const there = old.childNodes[i];
    if (!there) old.append(node);
    else if (there.isEqualNode(node)) return;
    else if (node.nodeType !== Node.ELEMENT_NODE || there.nodeName !== node.nodeName) there.replaceWith(node);
    else {
      const gone = there.getAttributeNames().filter((name) => name !== "open" && !node.hasAttribute(name));
      for (const name of gone) there.removeAttribute(name);
      for (const { name, value } of node.attributes) there.setAttribute(name, value);
      morph(there, node);
    }
  });
}

const formats = {
  count: new Intl.NumberFormat("en", { maximumFractionDigits: 2 }),
  decimal: new Intl.NumberFormat("en", { maximumSignificantDigits: 17, useGrouping: false }),
  instant: new Intl.DateTimeFormat("en-GB", { dateStyle: "medium", timeStyle: "long" }),
};
const count = (n) => formats.count.format(n);
const decimal = (x) => (x && Math.abs(x) < 1e-9 ? String(x) : formats.decimal.format(x));
const instant = (iso) => formats.instant.format(new Date(iso));
const words = (name) => name.replaceAll("_", " ");
const capital = (text) => text[0].toUpperCase() + text.slice(1);
const joined = (...parts) => present(parts).join(" · ");

/** Never rounds to 0% or 100%, which would claim that there is no exception. */
function percent(x) {
  if (x === null) return "–";
  const text = (100 * x).toFixed(1);
  if (text === "100.0") return x < 1 ? ">99.9%" : "100%";
  if (text === "0.0") return x > 0 ? "<0.1%" : "0%";
  return `${text}%`;
}

function duration(from, to) {
  const seconds = Math.max(0, (new Date(to) - new Date(from)) / 1000);
  const [size, unit] = [[86400, "d"], [3600, "h"], [60, "min"]].find(([s]) => seconds >= 2 * s || seconds === s) ?? [1, "s"];
  return `${Number((seconds / size).toFixed(size > 60 ? 1 : 0))} ${unit}`;
}

/** A heading that ends in "#" is of a column of numbers. */
function list(headings, rows) {
  const kind = headings.map((text) => (text.endsWith("#") ? ".count" : ""));
  const head = h("tr", headings.map((text, i) => h(`th${kind[i]}`, text.replace("#", ""))));
  const body = rows.map((row) => h("tr", row.map((cell, i) => h(`td${kind[i]}`, cell))));
  return h("div.scroll", h("table.list", h("thead", head), h("tbody", body)));
}

const panel = (title, hint, ...body) => h("section", h("h3", title, " ", h("span.quiet", hint)), body);
const callout = (tone, title, text) => h(`div.callout.${tone}`, h("p", h("b.toned", title), " ", text));
const span = (name, from, to) => h(name, { style: `left:${100 * from}%;width:${100 * (to - from)}%` });

/** A button that sets one part of the selection. */
function chip(key, value, chosen, label = value, title = undefined) {
  return h("button", { "data-key": key, "data-value": value, "aria-pressed": value === chosen, title }, label);
}

/** One row of the API's columns: `pick(columns, i)`, or `pick(columns, i, j)` in two dimensions. */
function pick(columns, i, j) {
  const cell = (value) => (Array.isArray(value) ? value[j] : value);
  return Object.fromEntries(Object.entries(columns).map(([name, column]) => [name, cell(column[i])]));
}

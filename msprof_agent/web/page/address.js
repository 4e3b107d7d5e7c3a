/**
 * The address holds the whole view, so that it can be shared, reloaded and gone back to.
 *
 * `#run1/timeline?mark=5` is the capture `run1`, its view `timeline`, and one option. `#/jobs` has no capture.
 */

/** @typedef {Record<string, string | number | bigint | null | undefined>} Options An empty option is left out. */

/** Returns what the address names now. */
export function currentPlace() {
  const [path = "", ...query] = location.hash.slice(1).split("?");
  const [capture = "", view = ""] = path.split("/");
  return { capture: decoded(capture), view, options: new URLSearchParams(query.join("?")) };
}

/**
 * Returns the address of a view.
 * @param {string} capture
 * @param {string} [view]
 * @param {Options} [options]
 */
export function addressOf(capture, view = "", options = {}) {
  return `#${encodeURIComponent(capture)}${view && `/${view}`}${queryOf(options)}`;
}

/**
 * Returns the present address with some options changed.
 * @param {Options} changes
 */
export function addressWith(changes) {
  const { capture, view, options } = currentPlace();
  return addressOf(capture, view, { ...Object.fromEntries(options), ...changes });
}

/**
 * Returns one option of the address, or the empty string.
 * @param {string} name
 */
export function option(name) {
  return currentPlace().options.get(name) ?? "";
}

/**
 * Returns an option that lists numbers, such as `unfold=2,10`.
 * @param {string} name
 */
export function numbersOption(name) {
  return (option(name).match(/\d{1,9}/g) ?? []).map(Number);
}

/**
 * Writes options into the address for a view that has already changed. The history gains no entry.
 * @param {Options} changes
 */
export function remember(changes) {
  history.replaceState(null, "", addressWith(changes));
}

/**
 * Returns `?a=1&b=2`, or the empty string if no option has a value.
 * @param {Options} options
 */
export function queryOf(options) {
  const given = Object.entries(options).filter(([, value]) => (value ?? "") !== "");
  const query = new URLSearchParams(given.map(([name, value]) => [name, String(value)])).toString();
  return query && `?${query.replaceAll("%2C", ",")}`;
}

/**
 * A hand-typed address with a stray percent sign is taken as it stands.
 * @param {string} text
 */
function decoded(text) {
  try {
    return decodeURIComponent(text);
  } catch {
    return text;
  }
}

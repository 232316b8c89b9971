// Writes and edits a site's text. The edits expect it as the API prints it, and the user sees their diff before a deploy.

/** JSON's strings and lists of them are also TOML's. */
const quote = JSON.stringify;

/** @param {{name: string, hosts: string[], origin: string, redirect: boolean}} site */
export const firstText = ({ name, hosts, origin, redirect }) => `name = ${quote(name)}
hosts = ${quote(hosts)}
https_redirect = ${redirect}

[origins.main]
servers = [${quote(origin)}]

[[routes]]
path = "/*"
origin = "main"
`;

/** Adds a plugin, or gives one another component. A name has no character that needs escaping. @type {(text: string, name: string, digest: string) => string} */
export function withPlugin(text, name, digest) {
  const known = new RegExp(`^(\\[plugins\\.${name}\\]\\n(?:.+\\n)*?wasm = ).*`, "m");
  return known.test(text) ? text.replace(known, `$1"${digest}"`) : `${text}\n[plugins.${name}]\nwasm = "${digest}"\n`;
}

/** @type {(text: string, route: number, plugins: string[]) => string} */
export function withRoutePlugins(text, route, plugins) {
  const parts = text.split(/^(?=\[\[routes\]\]$)/m);
  parts[route + 1] = parts[route + 1].replace(/^plugins = .*/m, `plugins = ${quote(plugins)}`);
  return parts.join("");
}

/** The new route comes first, so that no other hides it. @type {(text: string, path: string, handler: string) => string} */
export function withHandler(text, path, handler) {
  const route = `\n[[routes]]\npath = ${quote(path)}\nhandler = ${quote(handler)}\n`;
  const at = text.indexOf("\n[[routes]]\n");
  return at < 0 ? text.replace(/^routes = \[\]\n/m, "") + route : text.slice(0, at) + route + text.slice(at);
}

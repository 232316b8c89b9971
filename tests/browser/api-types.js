// api-types.js OPENAPI-FILE   prints the API's schemas as TypeScript's namespace `Api`, to check the portal against.

const { readFileSync } = require("node:fs");

function typeOf(schema) {
  if (schema.$ref) return schema.$ref.split("/").at(-1);
  if (schema.enum) return schema.enum.map((value) => JSON.stringify(value)).join(" | ");
  if (schema.oneOf) return schema.oneOf.map(typeOf).join(" | ");
  if (schema.allOf) return schema.allOf.map(typeOf).join(" & ");
  if (Array.isArray(schema.type)) return schema.type.map((type) => typeOf({ ...schema, type })).join(" | ");
  if (schema.properties) {
    const fields = Object.entries(schema.properties).map(([name, field]) => `"${name}": ${typeOf(field)}`);
    return `{ ${fields.join("; ")} }`;
  }
  if (schema.type === "array") return `(${typeOf(schema.items || {})})[]`;
  if (schema.type === "object") return `Record<string, ${typeOf(schema.additionalProperties || {})}>`;
  return schema.type === "integer" ? "number" : (schema.type ?? "any");
}

const { schemas } = JSON.parse(readFileSync(process.argv[2], "utf8")).components;
const types = Object.entries(schemas).map(([name, schema]) => `type ${name} = ${typeOf(schema)};`);
console.log(`declare namespace Api {\n${types.join("\n")}\n}`);

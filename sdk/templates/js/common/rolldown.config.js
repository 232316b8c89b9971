// How jco bundles the plugin with the SDK and any packages from npm.
export default {
  // The host provides these.
  external: [/^selvedge:/],
  // jco's default is older, and rewrites async functions into slower ones that clutter every stack.
  transform: { target: "es2022" },
};

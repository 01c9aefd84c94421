// For the dashboard. CommonJS, because only that finds the tools under target/ through NODE_PATH.
const { recommended } = require("@eslint/js").configs;

module.exports = [
  recommended,
  {
    rules: {
      // tsc knows the browser's globals, and checks them.
      "no-undef": "off",
      eqeqeq: "error",
      "prefer-const": ["error", { destructuring: "all" }],
      "no-eval": "error",
      "no-restricted-properties": [
        "error",
        ...["innerHTML", "outerHTML", "insertAdjacentHTML"].map((property) => ({
          property,
          message: "Users' text must stay text; use dom.js.",
        })),
      ],
    },
  },
];

"""The benchmarked models, their test cases, and the tools that create both."""

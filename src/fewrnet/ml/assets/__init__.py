"""Training assets: source packages, and the pages and artwork rendered from them."""

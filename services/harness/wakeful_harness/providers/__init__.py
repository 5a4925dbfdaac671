"""Where models are served. Nothing else in the harness knows one provider from another."""

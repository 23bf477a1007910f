"""Where samples come from: one file a source, and one base class that runs the plan."""

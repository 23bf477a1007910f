"""Running a plan: the engine, the cache, batch buffers and random keys."""

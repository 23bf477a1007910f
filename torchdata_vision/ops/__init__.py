"""Operations on pictures, as plain data. Rules and lazy images both produce them, and `engine.realize` runs them."""

"""Small dense algebra: eliminations and definiteness."""

"""What the stored rows say: summaries, selections, and a row opened again."""

"""What each library's models say about their preprocessing and their class names."""

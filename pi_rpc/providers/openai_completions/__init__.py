"""OpenAI's chat completions, as local servers and most hosted services offer them."""

"""The console's server side: its files, sign-in, Markdown and previews. All else is the public API."""

"""The pages, one module each. A form posts to the page that shows it."""

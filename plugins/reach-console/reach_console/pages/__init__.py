"""The pages, one module each. A form posts to the page that shows it.

A module's `router` refuses a form that is not the visitor's own. The routes of its `editing` check that themselves, to
show the form again with its text.
"""

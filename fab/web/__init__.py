"""`fab web`: the Inbox, the Board and the page of a change, rendered on the server."""

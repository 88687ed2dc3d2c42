"""From a request to its tokens: the engine thread, scheduling, drafting and sampling."""

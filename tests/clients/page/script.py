"""What the model `chat` answers, by the cue that comes last in its prompt."""

import json

MARKDOWN = "**Bold**, `code` and 2**3 + 4**2 in __init__ at C:\\new\\_dir.\n\n```py\nx = 1\n```"
HEBREW = "שלום עולם, זהו Tokenmill!"
LONG_JSON = json.dumps({"words": ["mill" * 30, "wheel " * 30]})
RECIPE = (
    "<think>A secret.</think># Bread\n\nTake **warm** water.\n\n```py\nbake()\n```\n\nThen wait."
)
FORMULAS = (
    "It costs $5 and $10, and $e^{i\\pi} = -1$.\n\n\\[\n\\frac{a}{b} = 50%\n\\]\n\n$\\nosuch{x}$"
)
SCRIPT = {
    "": "Hello.",
    "One?": "First.",
    "Two?": "Second.",
    "Markdown!": MARKDOWN,
    "Hebrew!": f"{HEBREW}\n\n- אחת\n- שתיים\n\nAnd English.",
    "Json!": LONG_JSON,
    "Think!": "<think>Let me see now.</think>So.",
    "Endless!": "mill " * 20_000,
    "Recipe!": RECIPE,
    "Code!": "```py\nx = 1\n```",
    "Formulas!": FORMULAS,
    "Lines!": "One.\n\nTwo\u200b.",
    "sunset": '["red", "pink", "gold"]',
    "ISO date": "1969-07-20",
}

from docs.generator import pages

for page, text in pages().items():
    page.write_text(text, "utf-8")

from tests.manual.reference import PAGES, current

for page in PAGES:
    page.write_text(current(page))

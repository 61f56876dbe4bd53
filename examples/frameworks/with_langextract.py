"""LangExtract finds boats and ports in a note, and places each in the note's text."""

import os

import langextract as lx

EXAMPLE = lx.data.ExampleData(
    text="The Heron sailed to Kirkby at dawn.",
    extractions=[
        lx.data.Extraction("boat", "Heron", attributes={"state": "sailing"}),
        lx.data.Extraction("port", "Kirkby", attributes={"role": "destination"}),
    ],
)

document = lx.extract(
    "The Avocet moors at Port Selm, and the Curlew has left for Aldwick.",
    prompt_description="Extract boats and ports. Use the exact words of the text.",
    examples=[EXAMPLE],
    model_id="gpt-4o",
    api_key=os.environ["OPENAI_API_KEY"],
    show_progress=False,
)
for found in document.extractions:
    print(found.extraction_class, found.extraction_text, found.char_interval, found.attributes, sep=" | ")

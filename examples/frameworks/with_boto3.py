"""Two calls to Bedrock's Converse: an outline, whole, and then the text, streamed."""

import boto3

MODEL = "us.amazon.nova-lite-v1:0"
bedrock = boto3.client("bedrock-runtime")


def asking(prompt):
    return {"modelId": MODEL, "messages": [{"role": "user", "content": [{"text": prompt}]}]}


response = bedrock.converse(**asking("Outline an article on the ferry's return."))
outline = "".join(block.get("text", "") for block in response["output"]["message"]["content"])

response = bedrock.converse_stream(**asking(f"Write the article from this outline:\n\n{outline}"))
for event in response["stream"]:
    if "contentBlockDelta" in event:
        print(event["contentBlockDelta"]["delta"].get("text", ""), end="")
print()

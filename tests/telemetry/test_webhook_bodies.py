import pytest
from yarl import URL

from shim.config.settings import Settings
from shim.telemetry.alerts import Webhook
from shim.telemetry.webhook_bodies import format_for
from tests.fake import Answer

LOUD = "@everyone <!here> <users/all> *a* ```&"


@pytest.fixture
def sent(fake):
    async def send(format, text):
        hook = await fake(Answer(b""))
        async with Webhook(Settings(webhook=hook.url, webhook_format=format)) as webhook:
            webhook.send("warning", text, {})
        return hook.seen[0]

    return send


@pytest.mark.parametrize(
    ("url", "format"),
    [
        ("https://hooks.slack.com/services/T0/B0/x", "slack"),
        ("https://hooks.slack.com/triggers/T0/1/x", "json"),
        ("https://Discord.com./api/webhooks/1/x", "discord"),
        ("https://ptb.discord.com/api/webhooks/1/x/slack", "slack"),
        ("https://chat.googleapis.com/v1/spaces/A/messages?key=k", "google-chat"),
        ("https://a.b.environment.api.powerplatform.com:443/powerautomate/x", "teams"),
        ("https://prod-1.westus.logic.azure.com/workflows/x", "teams"),
        ("https://firm.webhook.office.com/webhookb2/x", "teams"),
        ("https://notdiscord.com/api/webhooks/1/x", "json"),
    ],
)
def test_the_host_chooses_the_format(url, format):
    assert format_for(URL(url)) == format


async def test_slack_gets_escaped_text(sent):
    text = "shim: @\u200beveryone &lt;!here&gt; &lt;users/all&gt; *a* ```&amp;"
    assert (await sent("slack", LOUD)).json == {"text": text, "mrkdwn": False, "unfurl_links": False}


async def test_discord_gets_a_code_block_that_mentions_nobody(sent):
    content = "```\nshim: @everyone <!here> <users/all> *a* '''&\n```"
    expected = {"content": content, "allowed_mentions": {"parse": []}, "flags": 4}
    assert (await sent("discord", LOUD)).json == expected


async def test_google_chat_gets_only_text(sent):
    text = "```\nshim: @everyone <\u200b!here> <\u200busers/all> *a* '''&\n```"
    assert (await sent("google-chat", LOUD)).json == {"text": text}


async def test_teams_gets_a_card_with_no_markdown(sent):
    (attachment,) = (await sent("teams", LOUD)).json["attachments"]
    run = {"type": "TextRun", "text": f"shim: {LOUD}"}
    assert attachment["contentType"] == "application/vnd.microsoft.card.adaptive"
    assert attachment["content"]["body"] == [{"type": "RichTextBlock", "inlines": [run]}]


@pytest.mark.parametrize("letter", ["a", "&", "<", '"', "🍐", "\ud800"], ids=ascii)
async def test_a_long_sentence_is_cut_to_fit(sent, letter):
    assert len((await sent("discord", letter * 50_000)).json["content"]) <= 2000
    for format in ("slack", "google-chat", "teams"):
        assert len((await sent(format, letter * 50_000)).body) < 28_000

import json

import pytest

from harness.curate.masking import Masker, for_models

# Put together here, so that secret scanners leave this file alone.
TAIL = "Ab3" * 12
FULL_WIDTH, ARABIC_DIGITS = 0xFEE0, 0x660 - ord("0")


def respelt(text, shift):
    return "".join(chr(ord(each) + shift) for each in text)


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        ("EMAIL", "jo.o'neil+shop@mail.example.co.uk"),
        ("EMAIL", "zoë@bücher.example"),
        ("PHONE", "+44 20 7946 0958"),
        ("PHONE", "+1 (212) 555-0142"),
        ("PHONE", "+49 (0)30 901820"),
        ("PHONE", "(212) 555-0142"),
        ("PHONE", "212.555.0142"),
        ("PHONE", "2125550142"),
        ("PHONE", "06 39 98 12 34"),
        ("PHONE", "07700 900123"),
        ("EMAIL", "nguyễn@example.vn"),
        ("EMAIL", r"jo\_smith@example.com"),
        ("EMAIL", respelt("jo@example.com", FULL_WIDTH)),
        ("PHONE", respelt("090-1234-5678", FULL_WIDTH)),
        ("PHONE", respelt("0501234567", ARABIC_DIGITS)),
        ("PHONE", "+33 6 39 98 12 34".replace(" ", "\u202f")),
        ("PHONE", "8 (916) 123-45-67"),
        ("PHONE", "98765 43210"),
        ("PHONE", "030 / 123 456 78"),
        ("CARD", "4111 - 1111 - 1111 - 1111"),
        ("CARD", "4111 1111 1111 1111"),
        ("CARD", "4111111111111111"),
        ("CARD", "3782-822463-10005"),
        ("API_KEY", "sk-" + "proj-" + TAIL),
        ("API_KEY", "ghp_" + TAIL),
        (
            "API_KEY",
            f"-----BEGIN PRIVATE KEY-----\nProc-Type: 4\n{TAIL}\n-----END PRIVATE KEY-----",
        ),
        ("API_KEY", "AKIA" + "A1" * 8),
        ("API_KEY", f"eyJ{TAIL}.{TAIL}.{TAIL}"),
        ("API_KEY", f"-----BEGIN RSA PRIVATE KEY-----\n{TAIL}\n-----END RSA PRIVATE KEY-----"),
    ],
)
@pytest.mark.parametrize("sentence", ["It is {}.", "({}), 12/26", "是{}。", "{}", r"Mine:\n{}\n"])
def test_personal_data_is_masked(kind, value, sentence):
    assert Masker().text(sentence.format(value)) == sentence.format(f"[{kind}_1]")


@pytest.mark.parametrize(
    "text",
    [
        "On 2024-03-01 at 10:30, or 01.03.2024 10:30, pay 1,234,567.89 or 100 000 000.",
        "pi is 3.14159265358979, and 1709290000 is a Unix time, as is 1709290000000",
        "Order 12345678 from 192.168.100.200, version 10.2.3, ISBN 978-3-16-148410-0",
        "id 123e4567-e89b-12d3-a456-426614174000; import sk-learn-is-not-a-key-at-all",
        "Sales in 2021 2022 2023 2024 were 1000 2000 3000 4000, from 01.03.24 - 05.03.24",
        "token = tokenizer.encode(text); @decorator; a @ b; 12+34567890",
    ],
)
def test_ordinary_text_is_left(text):
    assert Masker().text(text) == text


def test_one_value_has_one_name_through_a_conversation():
    mask = Masker().text
    assert mask("a@example.com, b@example.com, (212) 555-0142") == "[EMAIL_1], [EMAIL_2], [PHONE_1]"
    assert mask("B@Example.com or +1 212 555 0142") == "[EMAIL_2] or [PHONE_1]"
    assert (
        mask(f"api_key='{TAIL}', my phone is 555-0199")
        == "api_key='[API_KEY_1]', my phone is [PHONE_2]"
    )
    assert mask(f"Is {TAIL} right?") == "Is [API_KEY_1] right?"


def test_tool_calls_and_results_are_masked_and_stay_json():
    data = json.dumps(
        {"card": 4111111111111111, "note": "to:\nzoë@example.com", "api_key": TAIL, "n": 2}
    )
    call = {"id": "1", "type": "function", "function": {"name": "pay", "arguments": data}}
    calling, result = Masker().messages(
        [
            {"role": "assistant", "content": "", "tool_calls": [call]},
            {"role": "tool", "content": data},
        ]
    )
    masked = {"card": "[CARD_1]", "note": "to:\n[EMAIL_1]", "api_key": "[API_KEY_1]", "n": 2}
    assert json.loads(calling["tool_calls"][0]["function"]["arguments"]) == masked
    assert json.loads(result["content"]) == masked


@pytest.mark.parametrize(
    ("sentence", "value"),
    [
        ("Mi teléfono es {}", "612 345 678"),
        ("电话 {}", "8123 4567"),
        ("phoneNumber: {}", "447700900123"),
        ("**API key:** {}", TAIL),
        ("API_KEY   = '{}'", TAIL),
        (r"\"api_key\": \"{}\"", TAIL),
    ],
)
def test_the_words_before_a_value_give_it_away(sentence, value):
    kind = "API_KEY" if value == TAIL else "PHONE"
    assert Masker().text(sentence.format(value)) == sentence.format(f"[{kind}_1]")


def contents(*texts):
    roles = ["user", "assistant"] * len(texts)
    messages = [{"role": role, "content": text} for role, text in zip(roles, texts, strict=False)]
    return [each["content"] for each in Masker().messages(messages)]


def test_another_message_may_give_a_value_away():
    assert contents("Hi", "Your phone number?", "It is 612 345 678")[2] == "It is [PHONE_1]"
    assert contents("Try 5550199", "Is your phone 5550199?")[0] == "Try [PHONE_1]"


def test_a_stand_in_password_is_still_a_word_elsewhere():
    masked = contents("Is db://me:password@host right?", "Put your password there.")
    assert masked == ["Is db://me:[API_KEY_1]@host right?", "Put your password there."]


@pytest.mark.parametrize(
    ("kind", "sentence", "value"),
    [
        ("PASSWORD", "my password is {}", "Hunter2!secret"),
        ("PASSWORD", "My wifi password is {}, I think.", "sunshine"),
        ("PASSWORD", "The password for my account is {}.", "Tr0ub4dor&3"),
        ("PASSWORD", "I changed the password to {} today", "abc12345"),
        ("PASSWORD", "user jo, password {}", "hunter2"),
        ("PASSWORD", "login: jo\nPassword: {}\n", "sunshine"),
        ("PASSWORD", "**Password:** {}", "p@ssWord"),
        ("PASSWORD", "connect(password='{}', port=5)", "sunshine"),
        ("PASSWORD", 'my password is "{}"', "correct horse battery"),
        ("PASSWORD", r"DB\_PASSWORD={}", "s3cr3t"),
        ("PASSWORD", "Mein Passwort ist {}.", "Geheim123"),
        ("PASSWORD", "my PIN is {}.", "4821"),
        ("PASSWORD", "PIN code is {}", "9912"),
        ("PASSWORD", "my PIN's {}", "4821"),
        ("PASSWORD", "My password is: {}", "Green Otter 41!"),
        ("PASSWORD", "<password>{}</password>", "sunshine"),
        ("PASSWORD", "| password | {} |", "Tab1eSalt9"),
        ("PASSWORD", "DB_PASS={}", "s3cr3t"),
        ("PASSWORD", "curl -u admin:{} localhost", "sunshine"),
        ("ADDRESS", "I live at {} now", "12 maple terrace"),
        ("SSN", "SSN {}", "078-05-1120"),
        ("SSN", "Mine is {}.", "536-90-4399"),
        ("SSN", "Mine is {}.", "536 90 4399"),
        ("SSN", "my social security number is {}", "536904399"),
        ("SSN", "National Insurance number: {}", "QQ 12 34 56 C"),
        ("CARD_CODE", "exp 04/29 cvv {}", "737"),
        ("CARD_CODE", "The security code is {}.", "1234"),
        ("CARD_CODE", "CVC: {}, thanks", "012"),
        ("IBAN", "Pay {} from now on", "DE89 3704 0044 0532 0130 00"),
        ("IBAN", "Pay {} when you can", "BE68 5390 0754 7034"),
        ("IBAN", "({})", "gb82west12345698765432"),
        ("IBAN", "My IBAN is {}.", "DE89 3704 0044 0532 0130 01"),
        ("IP_ADDRESS", "from {}.", "203.0.113.7"),
        ("IP_ADDRESS", "http://{}:8080/x", "198.51.100.23"),
        ("IP_ADDRESS", "from {}.", "2001:db8::8a2e:370:7334"),
        ("ADDRESS", "I am at {}, come by", "12 Elm Street"),
        ("ADDRESS", "ship to {} please", "12 elm street"),
        ("ADDRESS", "To {}.", "350 W 5th Ave, Apt 4B, Springfield, IL 62704"),
        ("ADDRESS", "To {}.", "221B Baker Street, London NW1 6XE"),
        ("ADDRESS", "To {}.", "48 Willow Creek Drive"),
        ("ADDRESS", "Ich wohne in der {}.", "Hauptstraße 12a"),
        ("ADDRESS", "J'habite au {}.", "8 rue de la Paix"),
        ("ADDRESS", "Vivo en {}.", "Calle Mayor 5"),
        ("API_KEY", "Use {} here", r"ghp\_" + TAIL),
        ("API_KEY", "Use {} here", r"github\_pat\_11AB\_" + TAIL),
        ("API_KEY", r"api\_key = {}", TAIL),
        ("PHONE", "```python\nphone = {}\n```", "2125550142"),
        ("PHONE", "```python\nsend(to='{}')\n```", "2125550142"),
        ("CARD", "card = {}", "4111111111111111"),
    ],
)
def test_each_kind_is_masked_as_people_write_it(kind, sentence, value):
    assert Masker().text(sentence.format(value)) == sentence.format(f"[{kind}_1]")


@pytest.mark.parametrize(
    "text",
    [
        "INT_MAX is 2147483647, so 2147483648 and 4294967295 overflow; try 9999999999.",
        "docker run -u 1000:1000 app; curl -u me:$TOKEN; <password>${env.PW}</password>",
        "| user | password | notes |\nfirst_pass = parse(x); num_pass = 10; pass 3 tests",
        "h = x * 2654435761 % 1000000007",
        "```c\nuint32_t seeds[] = {2166136261, 3141592653};\n```",
        "git clone git@github.com:org/repo.git, or ssh -T git@github.com",
        "ssh -p 22 deploy@build.example.com; scp a me@host.example.com:/tmp",
        '<img src="logo@2x.png"> icon@3x.webp react@18.2.0.tgz y = x@w.transpose()',
        'password = request.form["password"]\npassword = input("Password: ")',
        "def login(password: str):\n    self.password = password\n    connect(password=password)",
        "password = os.environ.get('DB_PASSWORD'); password=$DB_PASSWORD; password: <yours>",
        "secret = base64.b64decode(blob); token = self.oauth2_client.token",
        "My password is wrong. My password is expired, and my password is too long.",
        "A password is 12 characters or more. Reset your password: click the link.",
        "pwd = (self.password.encode()); DIGITS = '0123456789'; allow 198.51.100.64/26",
        "Connect pin 13 to ground, then set pin = 12.",
        "Listen on 0.0.0.0, 127.0.0.1 or 10.0.0.5, with mask 255.255.255.0 and DNS 8.8.8.8",
        "opencv==4.5.1.48, Chrome/120.0.99.109, version 10.2.31.4, a[2000::3], std::vector",
        "It is 5 minutes down the road, a 2 hour drive, on a 4 lane road; buy 2 Hard Drive bays.",
        "commit ab12cdef3456abcd7890ef12, and Social Security in 2020-2023",
    ],
)
def test_code_and_talk_about_such_things_are_left(text):
    assert Masker().text(text) == text


@pytest.mark.parametrize(
    ("question", "answer", "masked"),
    [
        ("What is your password?", "It's hunter2", "It's [PASSWORD_1]"),
        ("And the security code?", "737", "[CARD_CODE_1]"),
        ("Your SSN, please.", "536904399", "[SSN_1]"),
        ("Your password is reset.", "Thanks", "Thanks"),
    ],
)
def test_a_question_gives_its_answer_away(question, answer, masked):
    assert contents("Hi", question, answer)[2] == masked


def test_a_pin_that_is_repeated_stays_masked():
    masked = contents("My PIN is 4821", "I set it to 4821. Order 148210 costs 4821.50.")
    assert masked[1] == "I set it to [PASSWORD_1]. Order 148210 costs 4821.50."


def test_the_keys_of_a_tools_data_give_values_away():
    given = {"password": "sunshine", "cvv": 737, "ssn": "536904399", "limit": 2147483647}
    masked = {"password": "[PASSWORD_1]", "cvv": "[CARD_CODE_1]", "ssn": "[SSN_1]"}

    assert Masker().data(given) == given | masked


def test_the_programs_own_secrets_are_left_out_even_without_masking(monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", TAIL)
    [message] = for_models([{"role": "user", "content": f"Is {TAIL} right?"}], mask=False)

    assert message["content"] == "Is [redacted] right?"

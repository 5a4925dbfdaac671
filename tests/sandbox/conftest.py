import pytest


class Box:
    def __init__(self, wakeful):
        self.client = wakeful.client
        self.session_id = wakeful.create_session()

    def use(self, name, /, **input):
        return self.client.execute(self.session_id, name, input)

    def bash(self, command, **options):
        return self.use("bash", command=command, **options)

    def put(self, name, data):
        self.bash(f"printf '{''.join(f'{chr(92)}x{byte:02x}' for byte in data)}' > {name}")

    def get(self, name):
        return bytes.fromhex(self.bash(f"od -An -v -tx1 {name}").text)


@pytest.fixture
def box(wakeful):
    made = Box(wakeful)
    yield made
    wakeful.client.request("DELETE", f"/v1/sessions/{made.session_id}")

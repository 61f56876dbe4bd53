"""instructor extracts a typed record from a letter."""

import instructor
from pydantic import BaseModel


class Complaint(BaseModel):
    passenger: str
    minutes_late: int
    summary: str


letter = "The 7:40 ferry left 25 minutes late, and I missed my train. Yours, Ida Berg"
client = instructor.from_provider("openai/gpt-4o")
complaint = client.create(response_model=Complaint, messages=[{"role": "user", "content": letter}])
print(complaint.model_dump_json(indent=2))

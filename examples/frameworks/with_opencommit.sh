# OpenCommit writes the message for a staged change, and the commit is then shown.
set -e
git init --quiet
git config user.name Ann
git config user.email ann@example.com
git add fares.py
OCO_API_KEY="$OPENAI_API_KEY" OCO_API_URL="$OPENAI_BASE_URL" OCO_GITPUSH=false oco --yes
git log --format=%B

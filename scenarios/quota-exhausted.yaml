name: quota-exhausted
about: The credit has run out, and every call is told so. No retry can help.
faults:
  - fault: http_error
    status: 429
    code: insufficient_quota
    message: You exceeded your current quota, please check your plan and billing details.

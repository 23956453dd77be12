"""The shop of docs/tutorial.md. Run it with: flask --app examples/tutorial/shop.py run --port 9000"""

import secrets
import time

from flask import Flask, flash, redirect, render_template_string, request

app = Flask(__name__)
app.secret_key = secrets.token_hex()
orders = []

PAGE = """<!doctype html><h1>Orders: {{ orders|length }}</h1>
{% for message in get_flashed_messages() %}<p>{{ message }}</p>{% endfor %}
<form method=post action=/orders><input name=item value=book> <button>Order</button></form>"""


@app.get("/")
def home():
    return render_template_string(PAGE, orders=orders)


@app.post("/orders")
def order():
    orders.append(request.form["item"])
    time.sleep(0.5)  # as long as a payment might take
    flash("Thank you.")
    return redirect("/", 303)

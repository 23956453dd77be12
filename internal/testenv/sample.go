package testenv

import (
	"math/rand/v2"
	"strings"
)

// SampleOrder is a shop's answer to an order. Each ~ stands for a random hex digit, and each # for a decimal one.
const SampleOrder = `{"id":"UUID","object":"order","number":"SO-2027-######","status":"confirmed","currency":"usd",
"created_at":"2027-01-04T15:3#:0#.###Z","updated_at":"2027-01-04T15:3#:0#.###Z",
"customer":{"id":"UUID","email":"maren.okafor@example.com","first_name":"Maren","last_name":"Okafor",
"locale":"en-US","accepts_marketing":false},
"shipping_address":{"name":"Maren Okafor","line1":"418 Juniper Street","line2":null,"city":"Portland","state":"OR",
"postal_code":"97205","country":"US","phone":"+15035550142"},
"billing_address":{"name":"Maren Okafor","line1":"418 Juniper Street","line2":null,"city":"Portland","state":"OR",
"postal_code":"97205","country":"US","phone":"+15035550142"},
"items":[{"id":1######,"sku":"SKU-######","title":"Merino wool crew socks, charcoal","quantity":2,
"unit_price":1###,"tax_amount":1##,"image_url":"https://cdn.example.com/products/~~~~~~~~.jpg"},
{"id":1######,"sku":"SKU-######","title":"Insulated steel bottle 750 ml","quantity":1,
"unit_price":2###,"tax_amount":2##,"image_url":"https://cdn.example.com/products/~~~~~~~~.jpg"},
{"id":1######,"sku":"SKU-######","title":"Waxed canvas tote bag","quantity":1,
"unit_price":4###,"tax_amount":3##,"image_url":"https://cdn.example.com/products/~~~~~~~~.jpg"},
{"id":1######,"sku":"SKU-######","title":"Gift wrapping","quantity":1,
"unit_price":3##,"tax_amount":0,"image_url":"https://cdn.example.com/products/~~~~~~~~.jpg"}],
"payment":{"id":"pi_~~~~~~~~~~~~~~~~~~~~~~~~","method":"card","brand":"visa","last4":"####","exp_month":4,
"exp_year":2030,"captured":true,"risk_level":"normal"},
"shipping":{"carrier":"UPS","service":"Ground","amount":795,"tracking_number":null,"estimated_delivery":"2027-01-09"},
"subtotal":1####,"tax_total":1###,"discount_total":0,"total":1####,"metadata":{},"note":null,
"canceled_at":null,"fulfillment_status":"pending","tags":[],
"links":{"self":"https://api.example.com/v1/orders/1#####",
"receipt":"https://shop.example.com/receipts/~~~~~~~~~~~~~~~~"}}`

// Randomized fills in the random parts of a sample.
func Randomized(sample string) string {
	sample = strings.NewReplacer("\n", "", "UUID", "~~~~~~~~-~~~~-4~~~-a~~~-~~~~~~~~~~~~").Replace(sample)
	return strings.Map(func(r rune) rune {
		switch r {
		case '~':
			return rune("0123456789abcdef"[rand.IntN(16)])
		case '#':
			return '0' + rand.Int32N(10)
		}
		return r
	}, sample)
}

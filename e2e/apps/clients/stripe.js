// Creates a payment with stripe-node, and prints how the call ended.
//
// Usage: node stripe.js <port> <idempotency key> <amount>

import Stripe from 'stripe';

const [port, idempotencyKey, amount] = process.argv.slice(2);
const stripe = new Stripe('sk_test_shop', {
  protocol: 'http', host: '127.0.0.1', port, maxNetworkRetries: 0, telemetry: false,
});
try {
  const payment = await stripe.paymentIntents.create({ amount, currency: 'eur' }, { idempotencyKey });
  console.log('resolved', payment.id);
} catch (error) {
  console.log('threw', error.statusCode, error.message);
}
